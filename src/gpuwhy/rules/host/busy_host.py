"""Whether other programs keep the job waiting for a core, which makes all its work on the host look slow."""

from __future__ import annotations

from gpuwhy.facts.job import Job

QUEUED = 0.1  # of a step
OWN = 0.6  # of the cores; a job that keeps more busy is its own crowd
IDLE_CORES = 0.5


def others_hold_cores(job: Job) -> bool:
    cores, timing = job.cores, job.timing
    if not cores or not timing or cores.own is None or cores.idle is None:
        return False
    return timing.queued >= QUEUED * timing.step and cores.own <= OWN * cores.usable and cores.idle < IDLE_CORES
