from __future__ import annotations

import re

from gpuwhy import frameworks
from gpuwhy.advice.speed import gains
from gpuwhy.advice.speed.crowding import crowded_lines
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Activity, Cost, Job
from gpuwhy.prose import uncapitalised
from gpuwhy.report import Finding, Fix
from gpuwhy.rules import by_time, speed
from gpuwhy.rules.host.syncs import LOOPED, sync_slowdown
from gpuwhy.rules.rule import Rule
from gpuwhy.units import times

DOC = """\
The GPU is idle while the job does other work on the CPU: metrics, logging, checkpoints, plots, NumPy or plain Python,
`gc.collect()` or `empty_cache()`. The finding names the line. Work that is hidden behind queued kernels is not
reported.

Do that work less often, move it to the GPU, or hand it to another thread or process."""

COMPANION = 0.15  # a line with this share of the worst one's idle time is part of the same finding

_GENERAL = "Do it less often, make it faster, or hand it to another process."
_ADVICE: dict[Activity | None, str] = {
    "building": "This makes a model or loads its weights, time and again. Do it once, and keep the model on the GPU.",
    "emptying": (
        "Remove the call. It frees nothing that this job could use, and torch then has to ask for the memory again."
    ),
    "collecting": (
        "Remove the call, or make it less often. Tensors are freed without it, unless they are part of a cycle."
    ),
    "saving": frameworks.named(None).saving,
    "logging": "Log less, or less often.",
    "plotting": "Collect the numbers as you go, and draw less often, or at the end.",
    "scoring": "Collect the predictions as you go, and compute the metric less often.",
    "sleeping": "The line only waits. Remove the wait, or let another thread do it.",
    "reading": "Read it once, before the loop, or less often.",
    "torch": f"If its tensors are on the CPU, do this with tensors on the GPU. Or: {uncapitalised(_GENERAL)}",
}
_IN_MODEL = (
    "This part of the forward pass runs on the CPU. Write it with torch operations on the GPU, or compute it "
    "beforehand."
)


def check(facts: Facts) -> Finding | None:
    job = facts.job
    if job and job.period:
        return by_time.host_bound(facts, advice)
    costs = [cost for cost in job.costs_of("other") if cost not in crowded_lines(job)] if job else []
    slowdown = gains.slowdown_of(job, [cost for cost in costs if cost.idle >= COMPANION * costs[0].idle])
    if not job or not slowdown or not slowdown.matters or _is_for_waits(job, slowdown):
        return None
    top, others = slowdown.top, slowdown.costs[1:3]
    waiter = "The model" if job.device == "cpu" else "The GPU"
    lines = f"{top.location or 'Library code'}{speed.where(top)}"
    lines += f", with {' and '.join(str(cost.location) for cost in others)}," if others else ""
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        f"{waiter} waits while the CPU does other work. Up to {times(slowdown.gain)} faster without it.",
        (f"{lines} takes {slowdown.in_figures}.",),
        speed.place_of(job, top),
        Fix(frameworks.named(job.framework).saving if top.activity == "saving" and _by_framework(top) else advice(top)),
    )


def _is_for_waits(job: Job, slowdown: gains.Slowdown) -> bool:
    """Between waits in a loop, the work would be hidden if the waits were gone."""
    waits = sync_slowdown(job)
    return bool(waits and gains.reads_per_step(job) >= LOOPED and waits.gain >= 0.85 * slowdown.gain)


def _by_framework(cost: Cost) -> bool:
    return not re.search("save|dump", (cost.location and cost.location.code) or "")


def advice(cost: Cost) -> str:
    if cost.phase == "forward" and cost.activity in (None, "torch"):
        return _IN_MODEL
    return _ADVICE.get(cost.activity, _GENERAL)


RULE = Rule("host-bound", "The GPU waits while the CPU does other work", DOC, check, speed.OUTRANKS)
