"""The speed rules for a job that is judged by its time and not by steps: a server, or one in which no model is seen."""

from __future__ import annotations

from typing import Callable

from gpuwhy.advice.speed import gains
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Cost, Period
from gpuwhy.report import Finding, Fix
from gpuwhy.rules import speed
from gpuwhy.units import times

MIN_GAIN = 1.3  # these samples are coarser than those of steps
COMPANION = 0.15  # a line with this share of the worst one's idle time is part of the same finding

_IN_REQUEST = (
    "If the result is the same for every request, compute it once, at start-up. Otherwise make this line faster, or "
    "run it in a pool of processes."
)
_BY_FRAMEWORK = (
    "That is the server library's own work for each request, outside your handler. See whether it has an option that "
    "turns this off, such as for logging, analytics or validation."
)
_WAITING_REQUEST = "This line mostly waits. Shorten the wait, or let the server take more requests at once."
_BATCH_REQUESTS = (
    "Each call gives the GPU too little to do. Where requests arrive together, collect them for a few milliseconds, "
    "and give the model all of them as one batch."
)
_LARGER = "Give each operation more to do: a larger batch, or one tensor operation in place of a Python loop."
_BACKGROUND = (
    "Unless it depends on the GPU's last result, make the next input while the GPU works, as a DataLoader does with "
    "num_workers above 0. Or make each input cheaper."
)


def host_bound(facts: Facts, advice: Callable[[Cost], str]) -> Finding | None:
    period = _wanting(facts)
    if not period:
        return None
    costs = period.costs_of(*(("other", "loading") if period.serves else ("other",)))
    costs = tuple(cost for cost in costs if cost.idle >= COMPANION * costs[0].idle)
    if not costs:
        return None
    top = costs[0]
    if period.serves and _is_frameworks(facts, top):
        text = _BY_FRAMEWORK
    elif period.serves and top.activity not in ("building", "emptying", "collecting"):
        text = _IN_REQUEST if top.cpu > top.seconds / 2 else _WAITING_REQUEST
    else:
        text = advice(top)
    return _finding("host-bound", period, costs, "The GPU waits while the CPU does other work", text)


def _is_frameworks(facts: Facts, cost: Cost) -> bool:
    """The user's own code calls the model, and none of it leads to this line."""
    return bool(facts.job and facts.job.has_own_code and (not cost.location or cost.location.package))


def input_bound(facts: Facts) -> Finding | None:
    period = _wanting(facts)
    if not period or period.serves:
        return None
    return _finding("input-bound", period, period.costs_of("loading"), "The GPU waits for data", _BACKGROUND)


def launch_bound(facts: Facts) -> Finding | None:
    """Samples alone miss short kernels, and would call any such job idle."""
    period = _wanting(facts)
    if not period or "NVML" not in period.busy_source or not facts.job or gains.is_debugging(facts.job):
        return None
    summary = "The GPU finishes its work faster than Python can launch it"
    text = _BATCH_REQUESTS if period.serves else _LARGER
    if period.serves and period.threads < 2:  # there is nothing to collect
        return None
    return _finding("launch-bound", period, period.costs_of("launching"), summary, text)


def _wanting(facts: Facts) -> Period | None:
    period = facts.job and facts.job.period
    return period if period and not period.has_time_to_spare else None


def _finding(identifier: str, period: Period, costs: tuple[Cost, ...], summary: str, advice: str) -> Finding | None:
    idle = sum(cost.idle for cost in costs)
    gain = period.working / max(period.busy, period.working - idle, period.working / gains.MOST_GAIN)
    if gain < MIN_GAIN:
        return None
    top, whose = costs[0], "the time in which it has a request" if period.serves else "the time"
    return Finding(
        identifier,
        "warning",
        "likely" if period.threads > 1 or "NVML" not in period.busy_source else "measured",
        # Threads also lose time to one another, and that loss would go too.
        f"{summary}." + f" Up to {times(gain)} faster." * (period.threads < 2),
        (
            f"The GPU is idle there for {idle / period.working:.0%} of {whose}, most of all at "
            f"{top.location or 'a line of library code'}{speed.where(top)}.",
        ),
        top.location,
        Fix(advice),
        {"speedup": round(gain, 2), "ms_per_step": None},
    )
