from __future__ import annotations

from gpuwhy.advice.speed.host_work import for_trend
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules import speed
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration, size, times

DOC = """\
Steps in the last quarter of the run take at least 1.4 times as long as in the first. Validation and single pauses are
left out of the comparison.

A line that has grown usually goes through something that gets longer with every step: a list of all losses, or a tensor
that is concatenated. If the GPU's own time has grown, the inputs are getting larger, or the GPU is hot or shared."""

NOTABLE_RAM = 200 << 20


def check(facts: Facts) -> Finding | None:
    trend = facts.job and facts.job.trend
    if not trend:
        return None
    gain, grown = trend.gain, trend.grown
    evidence = [
        f"A step took {duration(trend.early)} in the first quarter of the run, and {duration(trend.late)} in the last."
    ]
    if grown and grown.location:
        evidence.append(f"{grown.location}{speed.where(grown)} takes {duration(grown.seconds)} more than it did.")
    elif not grown:
        evidence.append("It is the GPU's own work that takes longer.")
    if trend.ram_growth and trend.ram_growth > NOTABLE_RAM:
        evidence.append(f"The job's RAM grew by {size(trend.ram_growth)} meanwhile.")
    return Finding(
        RULE.id,
        "warning" if trend.gradual or (grown and grown.kind != "launching") else "info",
        "measured",
        f"The job slows down as it runs. At its first step time it would be {times(gain)} faster so far.",
        tuple(evidence),
        grown.location if grown else None,
        for_trend(trend).as_fix(facts),
        {"speedup": round(gain, 2), "early_ms": round(trend.early * 1000, 3), "late_ms": round(trend.late * 1000, 3)},
        key_evidence=2,
    )


RULE = Rule("slowdown-during-run", "The job slows down as it runs", DOC, check, speed.OUTRANKS)
