"""Where a job's memory lay, and which engines it used, on a GPU that Windows manages."""

from __future__ import annotations

from statistics import fmean, median, median_low
from typing import Iterable, Sequence

from gpuwhy.analyse import gpu_readings
from gpuwhy.analyse.steady import Steady
from gpuwhy.facts.job import Job
from gpuwhy.facts.machine import Machine
from gpuwhy.facts.windows import Jump, WindowsUse
from gpuwhy.record import events
from gpuwhy.record.events import GpuReading
from gpuwhy.record.reader import Events, Record

LAST_READINGS = 5
GREW = 1.02
MIN_INTERVALS = 3  # on either side of a jump


def windows_use(record: Record, process: Events, steady: Steady, job: Job, machine: Machine) -> WindowsUse | None:
    devices = process.all(events.Device)
    memory = [(one.end, one.memory) for one in process.all(events.Interval) if one.memory and one.steps]
    if not devices or not memory or not machine.is_managed_by_windows(job.gpus[0]):
        return None
    # PyTorch's figures are those of one GPU, and with several it is not known of which.
    alone = len({device.ordinal for device in devices}) == 1
    readings = (
        _while_running(gpu_readings.readings_of(job.gpus[0], record.supervisor), process, steady) if alone else []
    )
    pid, last = process.identity.pid, readings[-LAST_READINGS:]
    return WindowsUse(
        total=(alone and job.gpus[0].memory_bytes) or max(device.memory for device in devices),
        reserved=_reserved(memory, last),
        peak=memory[-1][1].peak,
        used=_usual(reading.memory for reading in last),
        dedicated=_usual(reading.processes.get(pid) for reading in last if reading.shared is not None),
        shared=_usual(reading.shared.get(pid) for reading in last if reading.shared),
        engines=_engines(readings, pid),
        guessed=any(reading.guessed for reading in last),
        jump=_jump(steady),
        program=process.start.base_python,
    )


def _while_running(readings: Sequence[GpuReading], process: Events, steady: Steady) -> list[GpuReading]:
    """The readings after warm-up, or during any steps: a job that crawls may be stopped before warm-up ends."""
    intervals = process.all(events.Interval)
    stepping = [(intervals[0].start, intervals[-1].end)]
    return gpu_readings.during(readings, steady.windows) or gpu_readings.during(readings, stepping)


def _reserved(memory: Sequence[tuple[float, events.Allocator]], readings: Sequence[GpuReading]) -> int:
    """PyTorch's memory up to the middle reading. Any later, memory that is still growing would seem to have spilled."""
    moment = median_low(reading.time for reading in readings) if readings else float("inf")
    reserved = [row.reserved for time, row in memory if time <= moment] or [memory[0][1].reserved]
    return median_low(reserved[-LAST_READINGS:])


def _usual(sizes: Iterable[int | None]) -> int | None:
    known = [size for size in sizes if size is not None]
    return median_low(known) if known else None


def _engines(readings: Sequence[GpuReading], pid: int) -> dict[str, float]:
    counted = [reading.engines.get(pid, {}) for reading in readings if reading.engines is not None]
    names = {name for engines in counted for name in engines}
    return {name: fmean(engines.get(name, 0.0) for engines in counted) for name in sorted(names)}


def _jump(steady: Steady) -> Jump | None:
    """The step time before and after PyTorch's memory last grew."""
    alike = [
        (one.span / one.steps, one.memory.reserved)
        for one in steady.intervals
        if one.memory and one.trained == (one.steps if steady.trained else 0)
    ]
    most = alike[-1][1] if alike else 0
    before = [(step, reserved) for step, reserved in alike if GREW * reserved < most]
    after = [step for step, reserved in alike if GREW * reserved >= most]
    if min(len(before), len(after)) < MIN_INTERVALS:
        return None
    step, reserved = map(median, zip(*before))
    return Jump(step, median(after), most / max(1, reserved))
