"""Other processes that compute on a recorded job's GPU, and how much of the GPU's work is then the job's own."""

from __future__ import annotations

from dataclasses import replace
from statistics import fmean
from typing import Mapping, Sequence

from gpuwhy.analyse import gpu_readings
from gpuwhy.analyse.steady import Windows
from gpuwhy.facts.job import OtherProcesses, StepTiming
from gpuwhy.record.events import GpuReading
from gpuwhy.record.reader import Events, Record

NOTICED = 0.05  # other processes' share, from which NVML no longer speaks for this job
MOST_SCALE = 2.0
DESKTOP_ALONE = 0.5  # at its low clocks before a job begins, a GPU can be this busy with drawing the desktop
UNEXPLAINED = 0.3  # of the GPU's time: more than the probe misses of a job's own kernels


def other_processes_of(
    record: Record, process: Events, readings: Sequence[GpuReading], windows: Windows, pending: float | None
) -> OtherProcesses | None:
    """`pending` is the probe's utilization, which includes the time that kernels wait behind another process's."""
    ours, during = gpu_readings.own_pids(record, process, readings), gpu_readings.during(readings, windows)
    counted = [reading.shares for reading in during if reading.shares]
    # Figures that never hold the job's own work miss it, or book it on another process.
    if any(share and pid in ours for shares in counted for pid, share in shares.items()):
        found = _by_shares(counted, ours, _busy(during), _drawing(during))
    else:
        early = [reading for reading in readings if reading.time < gpu_readings.imported_torch_at(process)]
        found = _by_the_whole_gpu(early, during, ours, pending)
    return found and replace(found, pending=pending or 0.0)


def beside(timing: StepTiming, other_processes: OtherProcesses) -> StepTiming:
    """The timing, with the job's own utilization. Without the driver's shares, contested time is split in half."""
    if other_processes.own is None:
        return replace(
            timing, other_processes=other_processes, busy=other_processes.pending * (1 - other_processes.share / 2)
        )
    return replace(
        timing,
        other_processes=other_processes,
        busy=min(other_processes.own, other_processes.pending),
        busy_source="NVML",
    )


def _by_shares(
    counted: Sequence[Mapping[int, float]], ours: set[int], whole: Sequence[float], drawing: set[int]
) -> OtherProcesses | None:
    """From NVML's share for each process, scaled so that they add up to the GPU's own figure."""
    raw = {pid: fmean(one.get(pid, 0.0) for one in counted) for pid in {pid for one in counted for pid in one}}
    scale = min(MOST_SCALE, fmean(whole) / sum(raw.values())) if whole else 1.0
    shares = {pid: share * scale for pid, share in raw.items()}
    others = {pid: share for pid, share in shares.items() if pid not in ours}
    if sum(others.values()) <= NOTICED:
        return None
    own = sum(share for pid, share in shares.items() if pid in ours)
    desktop = sum(share for pid, share in others.items() if pid not in drawing) <= NOTICED
    busiest = max(others, key=lambda pid: others[pid])
    return OtherProcesses(
        min(1.0, sum(others.values())), busiest, min(1.0, own), desktop=desktop and busiest in drawing
    )


def _by_the_whole_gpu(
    early: Sequence[GpuReading], during: Sequence[GpuReading], ours: set[int], pending: float | None
) -> OtherProcesses | None:
    """Without such shares: the GPU was busy before the job began, or is busy when the job has nothing queued."""
    strangers = _listed(during) - ours
    pid = min(strangers) if len(strangers) == 1 else None
    before, meanwhile = _busy(early), _busy(during)
    left = bool(during and _listed(early)) and not strangers
    desktop = bool(strangers) and strangers <= _drawing(during)
    least = 2 * NOTICED if strangers and not desktop else DESKTOP_ALONE
    asleep = all(gpu_readings.is_asleep(one.reasons, one.clock, one.max_clock) for one in early)
    if before and min(before) > least and not left and not asleep:
        return OtherProcesses(min(fmean(before), fmean(meanwhile or [1.0])), pid, desktop=desktop)
    unexplained = fmean(meanwhile) - pending if meanwhile and pending is not None else 0.0
    return OtherProcesses(unexplained, pid, desktop=desktop) if strangers and unexplained > UNEXPLAINED else None


def _listed(readings: Sequence[GpuReading]) -> set[int]:
    return {pid for reading in readings for pid in reading.processes}


def _drawing(readings: Sequence[GpuReading]) -> set[int]:
    """The desktop's programs. A job that renders as it trains draws too, but holds more memory."""
    sizes = [entry for reading in readings for entry in reading.processes.items()]
    large = {pid for pid, size in sizes if (size or 0) > gpu_readings.DESKTOP_MEMORY}
    return {pid for reading in readings for pid in reading.drawing} - large


def _busy(readings: Sequence[GpuReading]) -> list[float]:
    return [share for reading in readings for _, _, share in reading.busy]
