"""Why a watched job's GPU is idle: by the line that its stack was on, or else by its utilization pattern."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Callable

from gpuwhy.advice.speed import gains, host_work, loading
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Cost, Kind
from gpuwhy.facts.watched import Watched
from gpuwhy.report import Confidence, Finding, Fix
from gpuwhy.rules import speed
from gpuwhy.rules.device.starved import next_step
from gpuwhy.rules.device.utilization import is_starved, pattern_of
from gpuwhy.rules.input import input_bound
from gpuwhy.units import times

MIN_IDLE = 0.15  # of the window
SURE = 0.1  # by which a line's share must pass the GPU's utilization, for the two not to be the same time

_CAUSES: dict[Kind, tuple[str, str]] = {
    "loading": ("input-bound", "The GPU waits for data"),
    "other": ("host-bound", "The GPU waits while the CPU does other work"),
    "launching": ("launch-bound", "The GPU finishes its work faster than Python can launch it"),
    "copying": ("transfer-bound", "The GPU waits for copies between it and the computer's memory"),
}
_ADVICE: dict[Kind, str] = {
    "launching": "Use one operation on a whole tensor in place of a loop, or a larger batch, which changes training.",
    "copying": "Copy less: move what never changes once, before the loop, and convert to float on the GPU.",
}


def _check(kind: Kind, facts: Facts) -> Finding | None:
    job = facts.watched
    if not job or job.busy is None or (job.profile is None and kind != "loading") or not is_starved(job):
        return None
    if job.profile is None:
        return _by_bursts(job, job.busy)
    costs = job.profile.costs_of(kind)
    idle = sum(cost.idle for cost in costs)
    if idle < MIN_IDLE:
        return None
    identifier, summary = _CAUSES[kind]
    gain = 1 / max(1 - idle, 1 / gains.MOST_GAIN)
    top = job.profile.worker_costs[0] if kind == "loading" and job.profile.worker_costs else costs[0]
    sure = kind in ("loading", "other") and sum(cost.seconds for cost in costs) - job.busy >= SURE
    summary = f"{summary}, {idle:.0%} of the time. Up to {times(gain)} faster without that."
    evidence, fix = (_place(job, top, in_worker=top not in costs),), _fix(facts, job, top)
    confidence: Confidence = "measured" if sure else "likely"
    if kind == "loading":
        return input_bound.finding(summary, evidence, top.location, fix, confidence, speedup=round(gain, 2))
    return Finding(identifier, "warning", confidence, summary, evidence, top.location, fix, {"speedup": round(gain, 2)})


def _place(job: Watched, cost: Cost, in_worker: bool) -> str:
    line = f"{cost.location or 'library code'}{speed.where(cost)}"
    if in_worker:
        return f"The workers of {job.label} spend {cost.seconds:.0%} of their working time at {line}."
    return f"{job.label} spends {cost.seconds:.0%} of its time at {line}."


def _fix(facts: Facts, job: Watched, cost: Cost) -> Fix:
    if cost.kind != "loading":
        return next_step(job, _ADVICE.get(cost.kind) or host_work.for_line(cost).action)
    fix = loading.unmeasured().as_fix(facts)
    return replace(next_step(job, fix.text), alternatives=fix.alternatives)


def _by_bursts(job: Watched, busy: float) -> Finding | None:
    if pattern_of(job) != "bursts":
        return None
    summary = f"{job.label} gives its GPU work in bursts, {busy:.0%} of the time, as when it waits for data."
    evidence = ("Other work on the CPU between steps looks the same.",)
    return input_bound.finding(summary, evidence, None, next_step(job), "likely")


CHECKS: dict[str, Callable[[Facts], Finding | None]] = {
    identifier: functools.partial(_check, kind) for kind, (identifier, _) in _CAUSES.items()
}
