"""What the rules about a run's speed share: how their findings are put together."""

from __future__ import annotations

import re
from typing import Sequence

from gpuwhy import frameworks
from gpuwhy.advice.own_code import fix_for
from gpuwhy.advice.remedy import Remedy
from gpuwhy.advice.speed.gains import Slowdown
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Cost, Job
from gpuwhy.location import Location
from gpuwhy.report import Confidence, Finding
from gpuwhy.units import times

SHORT_LINE = 0.005  # Windows cannot sample finely enough to be sure of a line that is shorter
BOTTLENECK = 1.5  # the gain from which a cause is called that
OUTRANKS = ("gpu-bound",)
_STARTS = re.compile(r"\.train\(")


def where(cost: Cost) -> str:
    """What the line was in, and what called it."""
    parts = [f"mostly inside {cost.inside}"] if cost.inside else []
    parts += [f"called from {cost.caller}"] if cost.caller else []
    return f" ({'; '.join(parts)})" if parts else ""


def place_of(job: Job, cost: Cost) -> Location | None:
    """Nothing can be changed in a line like `trainer.train()`, so the framework's options stand in for it."""
    starts_training = cost.caller is None and cost.location and _STARTS.search(cost.location.code or "")
    return (starts_training and frameworks.named(job.framework).options_place(job)) or cost.location


def bottleneck(subject: str, slowdown: Slowdown) -> str:
    verb = "is the bottleneck:" if slowdown.gain >= BOTTLENECK else "takes"
    return f"{subject} {verb} {slowdown.in_figures}."


def gain_figures(ceiling: float, remedy: Remedy) -> dict[str, float | None]:
    return {"speedup": round(ceiling, 2), "expected_speedup": remedy.gain and round(remedy.gain, 2)}


def finding(
    identifier: str,
    facts: Facts,
    slowdown: Slowdown,
    summary: str,
    evidence: Sequence[str | None],
    location: Location | None,
    remedy: Remedy,
    sure: bool = True,
    bounded: bool = True,
    key_evidence: int = 0,
    **data: object,
) -> Finding:
    """The ceiling joins the summary unless the remedy has a gain of its own, or the ceiling is not `bounded`."""
    unseen = slowdown.timing.busy is None and slowdown.job.device != "cpu"  # a GPU whose queue cannot be watched
    coarse = facts.machine.system == "windows" and slowdown.seconds < SHORT_LINE
    sure = sure and not (slowdown.job.profiled and slowdown.top.kind in ("launching", "waiting", "other"))
    confidence: Confidence = "measured" if sure and not unseen and not coarse else "likely"
    ceiling = f"Up to {times(slowdown.gain)} faster without that." if bounded else ""
    in_code = slowdown.top.kind not in ("loading", "launching") and not (remedy.settings or remedy.commands)
    return Finding(
        identifier,
        "warning",
        confidence,
        summary if remedy.gain else f"{summary} {ceiling}".rstrip(),
        tuple(filter(None, (*evidence, ceiling if remedy.gain else None))),
        location,
        fix_for(facts, remedy, in_code),
        {**gain_figures(slowdown.gain, remedy), "ms_per_step": round(slowdown.seconds * 1000, 3), **data},
        key_evidence,
    )
