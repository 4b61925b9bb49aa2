"""Why a watched job's GPU is idle: by the line that its stack was on, or without stacks by the shape of its load."""

from __future__ import annotations

from gpuwhy.advice.speed import loading
from gpuwhy.rules.input import input_bound

import functools
from typing import Callable

from gpuwhy.advice.speed import gains
from gpuwhy.advice.speed.workers import CHEAPER
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Cost, Kind
from gpuwhy.facts.watched import Profile, Watched
from gpuwhy.report import Finding, Fix
from gpuwhy.rules import speed
from gpuwhy.rules.device.utilization import pattern_of, is_starved
from gpuwhy.rules.device.starved import next_step
from gpuwhy.rules.host import host_bound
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
    "launching": "Give each operation more to do: one on a whole tensor in place of a loop, or a larger batch, which "
    "changes training.",
    "copying": "Copy less: move what never changes once, before the loop, and convert to float on the GPU.",
}
_WITH_WORKERS = (
    "The job waits for its loader's workers. More of them help only if cores are idle; if the waits come at each "
    "epoch's start, set persistent_workers=True."
)
_WITHOUT_WORKERS = "The main process does this work. If cores are idle, let a DataLoader's workers do it (num_workers)."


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
    return Finding(
        identifier,
        "warning",
        "measured" if sure else "likely",
        f"{summary}, {idle:.0%} of the time. Up to {times(gain)} faster without that.",
        (_place(job, top, in_worker=top not in costs),),
        top.location,
        _fix(job, job.profile, top),
        {"speedup": round(gain, 2)},
    )


def _place(job: Watched, cost: Cost, in_worker: bool) -> str:
    line = f"{cost.location or 'library code'}{speed.where(cost)}"
    if in_worker:
        return f"The workers of {job.label} spend {cost.seconds:.0%} of their working time at {line}."
    return f"{job.label} spends {cost.seconds:.0%} of its time at {line}."


def _fix(job: Watched, profile: Profile, cost: Cost) -> Fix:
    if cost.kind != "loading":
        return next_step(job, _ADVICE.get(cost.kind) or host_bound.advice(cost))
    return next_step(job, f"{_WITH_WORKERS if profile.waits_for_workers else _WITHOUT_WORKERS} {CHEAPER}")


def _by_bursts(job: Watched, busy: float) -> Finding | None:
    if pattern_of(job) != "bursts":
        return None
    return Finding(
        "input-bound",
        "warning",
        "likely",
        f"{job.label} gives its GPU work in bursts, {busy:.0%} of the time, as when it waits for data.",
        ("Other work on the CPU between steps looks the same.",),
        fix=next_step(job),
    )


CHECKS: dict[str, Callable[[Facts], Finding | None]] = {
    identifier: functools.partial(_check, kind) for kind, (identifier, _) in _CAUSES.items()
}
