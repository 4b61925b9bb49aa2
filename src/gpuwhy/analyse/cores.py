"""The cores that the job may really use, and how many of them were idle."""

from __future__ import annotations

from gpuwhy.analyse.steady import Steady
from gpuwhy.facts.job import Cores
from gpuwhy.record import events
from gpuwhy.record.reader import Events


def cores_of(process: Events, supervisor: Events, steady: Steady) -> Cores:
    start, settings = process.start, process.last(events.Settings)
    cpus = (settings and settings.cpus) or start.cpus
    granted = start.variables.get("SLURM_CPUS_PER_TASK", "")
    readings = _around(supervisor.all(events.Load), steady)
    machine = len(readings[0].idle) if readings else len(cpus)
    limits = [(float(len(cpus)), "its CPU affinity" if len(cpus) < machine else None)]
    limits += [(start.quota, "its container's CPU quota")] if start.quota else []
    limits += [(float(granted), "Slurm's --cpus-per-task")] if granted.isdecimal() and int(granted) else []
    usable, limited_by = min(limits, key=lambda limit: (limit[0], not str(limit[1]).startswith("Slurm")))
    # CPUs can go offline during a run.
    if not readings or readings[-1].time <= readings[0].time or any(max(cpus) >= len(one.idle) for one in readings):
        return Cores(usable, machine, None, limited_by)
    first, last = readings[0], readings[-1]
    seconds = last.time - first.time
    idle = sum(last.idle[cpu] - first.idle[cpu] for cpu in cpus) / seconds
    used = max(0.0, last.cpu - first.cpu) / seconds
    return Cores(usable, machine, max(0.0, min(idle, usable - used) if usable < len(cpus) else idle), limited_by, used)


def _around(readings: list[events.Load], steady: Steady) -> list[events.Load]:
    """The readings taken after warm-up, and if those are too few, the nearest on either side."""
    windows = steady.windows
    if not windows:
        return readings[:1]
    during = [reading for reading in readings if windows[0][0] <= reading.time <= windows[-1][1]]
    if len(during) > 1:
        return during
    before = [reading for reading in readings if reading.time < windows[0][0]][-1:]
    return before + during + [reading for reading in readings if reading.time > windows[-1][1]][:1]
