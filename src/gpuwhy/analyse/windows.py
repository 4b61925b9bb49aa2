"""Where a job's memory lay, and which engines it used, on a GPU that Windows manages."""

from __future__ import annotations

from statistics import fmean, median, median_low
from typing import Iterable, Sequence

from gpuwhy.analyse import gpu_readings
from gpuwhy.analyse.steady import Steady, steady_part
from gpuwhy.facts.job import Job
from gpuwhy.facts.machine import Machine
from gpuwhy.facts.windows import Jump, WindowsUse
from gpuwhy.record.reader import Event, Events, Record, identity

LAST_READINGS = 5
GREW = 1.02
MIN_INTERVALS = 3  # on either side of a jump


def windows_use(record: Record, process: Events, job: Job, machine: Machine) -> WindowsUse | None:
    if not process.all("card") or not machine.is_managed_by_windows(job.gpus[0]):
        return None
    steady, intervals = steady_part(process), [one for one in process.all("stretch") if one["memory"] and one["steps"]]
    if not intervals:
        return None
    # PyTorch's figures are those of one GPU, and with several it is not known of which.
    alone = len({gpu["ordinal"] for gpu in process.all("card")}) == 1
    readings = (
        _while_running(gpu_readings.readings_of(job.gpus[0], record.supervisor), process, steady) if alone else []
    )
    pid, last = str(identity(process)["pid"]), readings[-LAST_READINGS:]
    return WindowsUse(
        total=(alone and job.gpus[0].memory_bytes) or max(gpu["memory"] for gpu in process.all("card")),
        reserved=_reserved(intervals, last),
        peak=intervals[-1]["memory"][3],
        used=_usual(reading["memory"] for reading in last),
        dedicated=_usual(reading["processes"].get(pid) for reading in last if "shared" in reading),
        shared=_usual(reading.get("shared", {}).get(pid) for reading in last),
        engines=_engines(readings, pid),
        guessed=any(reading.get("guessed") for reading in last),
        jump=_jump(steady),
        program=process.last("start").get("base_python"),
    )


def _while_running(readings: Sequence[Event], process: Events, steady: Steady) -> list[Event]:
    """A job that crawls may be stopped before it has a steady part."""
    first, last = process.all("stretch")[0], process.last("stretch")
    stepping = [one for one in readings if first["start"] <= one["time"] <= last["start"] + last["seconds"]]
    return gpu_readings.during(readings, steady) or stepping


def _reserved(intervals: Sequence[Event], readings: Sequence[Event]) -> int:
    """No later than the middle reading, or memory that is still growing would seem to be missing from the GPU."""
    moment = median_low(reading["time"] for reading in readings) if readings else float("inf")
    ended = [interval for interval in intervals if interval["start"] + interval["seconds"] <= moment] or intervals[:1]
    return int(median_low(interval["memory"][2] for interval in ended[-LAST_READINGS:]))


def _usual(sizes: Iterable[int | None]) -> int | None:
    known = [size for size in sizes if size is not None]
    return median_low(known) if known else None


def _engines(readings: Sequence[Event], pid: str) -> dict[str, float]:
    counted = [reading["engines"].get(pid, {}) for reading in readings if "engines" in reading]
    names = {name for engines in counted for name in engines}
    return {name: fmean(engines.get(name, 0.0) for engines in counted) for name in sorted(names)}


def _jump(steady: Steady) -> Jump | None:
    """Steps of one kind, before and after PyTorch's memory last grew."""
    trains = steady.total("trained") > 0
    alike = [one for one in steady.intervals if one["memory"] and one["trained"] == (one["steps"] if trains else 0)]
    most = alike[-1]["memory"][2] if alike else 0
    before = [interval for interval in alike if GREW * interval["memory"][2] < most]
    after = [interval for interval in alike if GREW * interval["memory"][2] >= most]
    if min(len(before), len(after)) < MIN_INTERVALS:
        return None
    return Jump(_step(before), _step(after), most / max(1, median(interval["memory"][2] for interval in before)))


def _step(intervals: Sequence[Event]) -> float:
    return float(median(interval["span"] / interval["steps"] for interval in intervals))
