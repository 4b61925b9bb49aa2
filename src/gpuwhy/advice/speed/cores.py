"""The CPU cores that a job has, and whether any are free."""

from __future__ import annotations

from gpuwhy.facts.job import Job
from gpuwhy.units import core_count, number

MIN_IDLE_CORES = 0.5
QUEUED = 0.1  # of a step, in which the job waits for a core
OWN = 0.6  # of the cores; a job that keeps more busy is its own crowd


def share_of_cores(job: Job) -> float:
    """Those that one of its processes may use, with its workers."""
    return max(1.0, job.cores.usable / job.core_sharers) if job.cores else 1.0


def available_cores(job: Job) -> float:
    """The same, less what other programs take."""
    cores = job.cores
    if not cores or cores.own is None or cores.idle is None:
        return share_of_cores(job)
    return max(1.0, min(cores.usable, cores.own + cores.idle) / job.core_sharers)


def has_idle_core(job: Job, workers: int) -> bool:
    cores = job.cores
    if not cores:
        return False
    idle = share_of_cores(job) - 1 - workers if cores.idle is None else cores.idle * share_of_cores(job) / cores.usable
    return idle >= MIN_IDLE_CORES


def others_hold_cores(job: Job) -> bool:
    cores, timing = job.cores, job.timing
    if not cores or not timing or cores.own is None or cores.idle is None:
        return False
    return timing.queued >= QUEUED * timing.step and cores.own <= OWN * cores.usable and cores.idle < MIN_IDLE_CORES


def cores_in_words(job: Job) -> str:
    cores = job.cores
    if cores is None:
        return "the number of cores is not known"
    count = core_count(cores.usable)
    limit = f" (set by {cores.limited_by})" if cores.limited_by else ""
    if cores.idle is None:
        return f"the job may use {count}{limit}"
    verb = "is" if cores.idle < 1.05 else "are"
    idle = "none is idle" if cores.idle < MIN_IDLE_CORES else f"{number(cores.idle)} {verb} idle"
    return f"of the {count} that the job may use{limit}, {idle}"
