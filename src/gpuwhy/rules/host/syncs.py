"""What a run loses by making the host wait for the GPU.

With one wait a step, other work on the host no longer overlaps the GPU's, and either can be blamed. The other work is,
since it has a line and a fix of its own. The wait is blamed when it is in a loop, or when nothing but launching
follows it.
"""

from __future__ import annotations

from dataclasses import replace

from gpuwhy.advice.speed import gains
from gpuwhy.advice.speed.cores import others_hold_cores
from gpuwhy.advice.speed.gains import Slowdown
from gpuwhy.advice.speed.transfers import LOOPED
from gpuwhy.facts.job import Call, Cost, Job
from gpuwhy.location import Location

TIGHT = 10  # so many make the whole loop around them the cause
SMALLEST = 0.2  # of all waits: less, on a line that was never counted, may be one call in the whole run
NEARBY = 8  # lines


def call_at(job: Job, location: Location | None) -> Call | None:
    calls = [call for call in job.calls if call.location == location and call.name != "empty_cache"]
    return max(calls, key=lambda call: call.count or 0, default=None)


def sync_slowdown(job: Job) -> Slowdown | None:
    slowdown = _apparent_slowdown(job)
    return None if slowdown and _needs_busy_host(slowdown) else slowdown


def stalls_for_busy_host(job: Job) -> bool:
    """Whether the waits seem to cost time only because the job is late in getting a core."""
    slowdown = _apparent_slowdown(job)
    return bool(slowdown and _needs_busy_host(slowdown))


def _needs_busy_host(slowdown: Slowdown) -> bool:
    """With a core of its own the step would be shorter by the time spent queueing, and little be left to gain."""
    timing = slowdown.timing
    return (
        others_hold_cores(slowdown.job) and timing.step - timing.queued < gains.MIN_GAIN * timing.step / slowdown.gain
    )


def _apparent_slowdown(job: Job) -> Slowdown | None:
    waits = job.costs_of("waiting")
    if not waits or not job.timing or job.timing.busy is None or gains.is_debugging(job):
        return None
    looped = sorted((cost for cost in waits if _count(job, cost) >= LOOPED), key=lambda cost: -cost.seconds)
    if looped:
        slowdown = gains.slowdown_of(
            job, (*looped, *(cost for cost in waits if cost not in looped), *_loop_body(job, looped[0]))
        )
    else:
        slowdown = _single_wait(job, tuple(sorted(waits, key=lambda cost: cost.idle - cost.seconds)))
    # The GPU is idle after a wait, not during it.
    slowdown = slowdown and replace(slowdown, idle=slowdown.timing.step - slowdown.timing.step / slowdown.gain)
    return slowdown if slowdown and slowdown.matters else None


def _count(job: Job, cost: Cost) -> float:
    """A line that waits without the probe's counting it is in a loop if the GPU is often idle on that very line."""
    call = call_at(job, cost.location)
    if call and call.count is not None:
        return call.count * (call.kind != "upload")
    telling = cost.seconds >= SMALLEST * sum(wait.seconds for wait in job.costs_of("waiting"))
    return TIGHT if telling and cost.idle > cost.seconds / 3 else 1


def _loop_body(job: Job, sync: Cost) -> list[Cost]:
    def near(cost: Cost) -> bool:
        here, there = cost.location, sync.location
        same_function = (
            here and there and here.file == there.file and (cost.caller, cost.phase) == (sync.caller, sync.phase)
        )
        return bool(same_function and here and there and abs((here.line or 0) - (there.line or 0)) <= NEARBY)

    plain = [cost for cost in job.costs_of("launching") if not (cost.inside or "").startswith("torch.optim")]
    return [cost for cost in plain if near(cost)] if _count(job, sync) >= TIGHT else []


def _single_wait(job: Job, waits: tuple[Cost, ...]) -> Slowdown | None:
    after = sum(cost.idle for cost in job.costs_of("launching", "waiting"))
    if after < sum(cost.idle for cost in job.costs) / 2:
        return None
    return gains.slowdown_of(job, waits, sum(cost.seconds - cost.idle for cost in waits))
