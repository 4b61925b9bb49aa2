from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.facts.job import Trend
from gpuwhy.report import Finding, Fix
from gpuwhy.rules import speed
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration, size, times

DOC = """\
Steps in the last quarter of the run take at least 1.4 times as long as in the first, and the third quarter was already
slower; where a line of the host's is the cause, that line has more than doubled. Validation, the ends of epochs and
single pauses are left out of the comparison.

When one line has grown, it usually works through something that gets longer with every step: a list of all losses, a
log that is rewritten, a tensor that is concatenated. When the GPU's own time has grown, the inputs are getting larger,
or the GPU is getting hot or is shared."""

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
        f"The job slows down as it runs. Up to {times(gain)} faster so far, had it kept its first pace.",
        tuple(evidence),
        grown.location if grown else None,
        Fix(_advice(trend)),
        {"speedup": round(gain, 2), "early_ms": round(trend.early * 1000, 3), "late_ms": round(trend.late * 1000, 3)},
    )


def _advice(trend: Trend) -> str:
    if not trend.gradual and (not trend.grown or trend.grown.kind == "launching"):
        return (
            "It came in one jump. If the job does more from there on, as after unfreezing layers, all is well. "
            "Otherwise see whether the GPU became hot or shared: nvidia-smi -q -d PERFORMANCE,PIDS"
        )
    if not trend.grown:
        return (
            "If the inputs are meant to grow, as with sorted lengths, all is well. Otherwise look for a tensor that "
            "is extended in every step, and see whether the GPU is hot or shared: nvidia-smi -q -d PERFORMANCE,PIDS"
        )
    if trend.grown.phase == "backward":
        return "The graph is probably growing: detach() whatever is carried from one step to the next."
    if trend.grown.kind == "loading":
        return (
            "See whether later samples are larger or farther away, or whether the dataset keeps something that grows."
        )
    return (
        "Look for something that this line goes through and that grows with each step. Keep a running total, or only "
        "the last few."
    )


RULE = Rule("slowdown-during-run", "The job slows down as it runs", DOC, check, speed.OUTRANKS)
