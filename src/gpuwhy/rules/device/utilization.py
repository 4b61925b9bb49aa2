"""The pattern of a watched job's GPU utilization over the window. A few readings are not judged."""

from __future__ import annotations

import functools
from typing import Literal

from gpuwhy.facts.logs import GpuTrace, Reading
from gpuwhy.facts.watched import Watched, means
from gpuwhy.rules.info.gpu_bound import BUSY
from gpuwhy.rules.input.input_bound_logged import in_bursts

MIN_SECONDS = 1.5
MIN_PERIODS = 3
NOTHING = 0.005  # NVML counts in whole percent
PARTS = 4

# "uneven" is a start, an end or a single pause; "hidden" is a share that the driver does not give.
Pattern = Literal["early", "hidden", "busy", "bursts", "low", "idle", "uneven"]


def pattern_of(job: Watched) -> Pattern:
    if job.seconds < MIN_SECONDS or 0 < len(job.shares) < MIN_PERIODS:
        return "early"
    if job.busy is None:
        return "hidden"
    if job.busy + job.other_gpus >= BUSY:
        return "busy"
    if max(job.shares) >= NOTHING:
        return _shape(job.shares)
    loading = job.profile and job.profile.costs_of("loading")  # a job can be starved below what NVML counts
    return "low" if sum(cost.seconds for cost in loading or ()) >= BUSY else "idle"


@functools.lru_cache(maxsize=32)  # several rules ask, for each job, at each refresh
def _shape(shares: tuple[float, ...]) -> Pattern:
    readings = {share: Reading(share) for share in set(shares)}
    if in_bursts(GpuTrace("", tuple(map(readings.__getitem__, shares)))):
        return "bursts"
    parts = means(shares, PARTS)
    return "low" if sum(0 < part < BUSY for part in parts) >= max(MIN_PERIODS, len(parts) - 1) else "uneven"


def is_starved(job: Watched) -> bool:
    """Only a Python process is expected to fill its GPU, and on a full GPU the trouble is the other jobs."""
    ours = not job.desktop and (job.program is None or job.program.python)
    crowded = bool(job.rivals) and (job.gpu_busy or 0) >= BUSY and not _is_held_up_by_itself(job)
    return ours and not crowded and pattern_of(job) in ("bursts", "low")


def _is_held_up_by_itself(job: Watched) -> bool:
    """A job that is queued behind another would spend that time waiting for the GPU, not on its own CPU work."""
    own_work = job.profile and job.profile.costs_of("loading", "other")
    return sum(cost.seconds for cost in own_work or ()) >= BUSY
