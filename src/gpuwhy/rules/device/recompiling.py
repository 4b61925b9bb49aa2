from __future__ import annotations

from gpuwhy.advice.own_code import fix_for
from gpuwhy.advice.speed.wasted_work import steady_compilation
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration

DOC = """\
`torch.compile` compiles a function again whenever a shape or a Python value that it relied on changes. After 8 times
it gives up, and runs every new case uncompiled. That is reported, and so are 5 compilations or more that take a tenth
of the time of the steps. Two or three are normal: for training, for validation and for a last, shorter batch.

No gain is estimated."""

MANY = 5
NOTABLE = 0.1


def check(facts: Facts) -> Finding | None:
    job = facts.job
    found = job.computing.recompiled if job else None
    if not job or not found or job.crash or found.times < MANY - 1:
        return None
    stepping = job.timing.step * job.steps if job.timing else None
    costly = found.times >= MANY and stepping is not None and found.seconds >= NOTABLE * stepping
    if not costly and not found.gave_up:
        return None
    then = ", and then gave up: new cases run uncompiled" if found.gave_up else ""
    changed = f"the shape of `{found.variable}`" if found.by_shape else f"`{found.variable}`"
    reason = f" The last time, {changed} had changed." if found.variable else ""
    return Finding(
        RULE.id,
        "warning",
        "measured",
        f"torch.compile compiled {found.function}() {found.times} times{then}.",
        (f"Compiling it again took {duration(found.seconds)}.{reason}",),
        found.location,
        fix_for(facts, steady_compilation(found), in_code=True),
        {"compilations": found.times, "gave_up": found.gave_up},
    )


RULE = Rule("recompiling", "torch.compile keeps compiling, or has given up", DOC, check)
