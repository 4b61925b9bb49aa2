"""The speed rules for a job that is judged by its time and not by steps: a server, or one in which no model is seen."""

from __future__ import annotations

from gpuwhy.advice.remedy import Remedy
from gpuwhy.advice.speed import gains
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Cost, Period
from gpuwhy.report import Finding
from gpuwhy.rules import speed
from gpuwhy.rules.rule import Rule
from gpuwhy.units import times

MIN_GAIN = 1.3  # these samples are coarser than those of steps


def period_of(facts: Facts) -> Period | None:
    """Unless the job has time to spare."""
    period = facts.job and facts.job.period
    return period if period and not period.has_time_to_spare else None


def finding(rule: Rule, facts: Facts, period: Period, costs: tuple[Cost, ...], remedy: Remedy) -> Finding | None:
    idle = sum(cost.idle for cost in costs)
    gain = period.working / max(period.busy, period.working - idle, period.working / gains.MOST_GAIN)
    if gain < MIN_GAIN:
        return None
    top, whose = costs[0], "the time in which it has a request" if period.serves else "the time"
    profiled = bool(facts.job and facts.job.profiled)
    where = f", most of all at {top.location or 'a line of library code'}{speed.where(top)}"
    return Finding(
        rule.id,
        "warning",
        "likely" if period.threads > 1 or not period.sees_short_kernels or profiled else "measured",
        # Threads also lose time to one another, and that loss would go too.
        f"{rule.title}." + f" Up to {times(gain)} faster." * (period.threads < 2),
        (
            f"The GPU is idle there for {idle / period.working:.0%} of {whose}"
            f"{where if top.location or not profiled else ''}.",
        ),
        top.location,
        remedy.as_fix(facts),
        {**speed.gain_figures(gain, remedy), "ms_per_step": None},
        key_evidence=0,
    )
