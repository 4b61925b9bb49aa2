from __future__ import annotations

from typing import Sequence

from gpuwhy.advice.speed import gains, host_work
from gpuwhy.advice.speed.crowding import crowded_lines
from gpuwhy.advice.speed.transfers import LOOPED
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Cost, Job
from gpuwhy.report import Finding
from gpuwhy.rules import by_time, speed
from gpuwhy.rules.host.syncs import sync_slowdown
from gpuwhy.rules.rule import Rule

DOC = """\
The GPU is idle while the job does other work on the CPU: metrics, logging, checkpoints, plots, NumPy, `gc.collect()` or
`empty_cache()`. Do that work less often, on the GPU, or in another process. Work that is hidden behind queued kernels
is not reported."""

SAME_CAUSE = 0.15  # a line with this share of the worst one's idle time is part of the same finding


def check(facts: Facts) -> Finding | None:
    job, period = facts.job, by_time.period_of(facts)
    if period:
        costs = _worst(period.costs_of("other", "loading") if period.serves else period.costs_of("other"))
        remedy = costs and (host_work.for_request(facts, costs[0]) if period.serves else host_work.for_line(costs[0]))
        if costs and job and job.profiled and not costs[0].location:
            remedy = host_work.FIND_THE_LINE
        return by_time.finding(RULE, facts, period, costs, remedy) if remedy else None
    if not job:
        return None
    slowdown = gains.slowdown_of(
        job, _worst([cost for cost in job.costs_of("other") if cost not in crowded_lines(job)])
    )
    if not slowdown or not slowdown.matters or _is_for_waits(job, slowdown) or _is_librarys_loop(job, slowdown.top):
        return None
    top, others = slowdown.top, slowdown.costs[1:3]
    waiter = "The model" if job.device == "cpu" else "The GPU"
    also = f", and then to {' and '.join(str(cost.location) for cost in others)}" if others else ""
    most = f"Most of it goes to {top.location or 'library code'}{speed.where(top)}{also}."
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        f"{waiter} waits while the CPU does other work: {slowdown.in_figures}.",
        (None if job.profiled and not top.location else most,),
        speed.place_of(job, top),
        host_work.for_step(job, top),
        key_evidence=int(bool(top.inside)),
    )


def _is_librarys_loop(job: Job, cost: Cost) -> bool:
    """On the CPU, the unnamed work inside one call such as `agent.learn()` is simply the rest of the training."""
    inside = any(model.by_library and model.called_at == cost.location for model in job.models)
    return job.device == "cpu" and inside and cost.activity in (None, "torch")


def _worst(costs: Sequence[Cost]) -> tuple[Cost, ...]:
    return tuple(cost for cost in costs if cost.idle >= SAME_CAUSE * costs[0].idle)


def _is_for_waits(job: Job, slowdown: gains.Slowdown) -> bool:
    """Between waits in a loop, the work would be hidden if the waits were gone."""
    waits = sync_slowdown(job)
    return bool(waits and gains.reads_per_step(job) >= LOOPED and waits.gain >= 0.85 * slowdown.gain)


RULE = Rule("host-bound", "The GPU waits while the CPU does other work", DOC, check, speed.OUTRANKS)
