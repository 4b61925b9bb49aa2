from __future__ import annotations

from gpuwhy.advice.memory.workload import smaller_tensor
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.memory.breakdown import breakdown_for
from gpuwhy.rules.rule import Rule
from gpuwhy.units import number, size

DOC = """\
One tensor is larger than the whole GPU. Either a shape is wrong (`(N,)` and `(N, 1)` broadcast to `(N, N)`), or it
grows with the square of the input, as attention does."""

ABSURD = 1 << 60


def check(facts: Facts) -> Finding | None:
    breakdown = breakdown_for(facts, "oom-huge-allocation")
    if not breakdown:
        return None
    requested, total = breakdown.figures.requested or 0, breakdown.figures.total
    amount = "more than an exabyte" if requested >= ABSURD else size(requested)
    against = f"{number(requested / total)} times the whole GPU" if total else "more than any GPU has"
    summary = f"Out of GPU memory: a single tensor of {amount} was asked for, {against}."
    return breakdown.finding("measured", summary, smaller_tensor(facts.job).as_fix(facts), shown=0)


RULE = Rule("oom-huge-allocation", "One tensor is larger than the GPU", DOC, check)
