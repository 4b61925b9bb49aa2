from __future__ import annotations

from gpuwhy.advice.own_code import fix_for
from gpuwhy.advice.speed.gains import MIN_GAIN
from gpuwhy.advice.speed.gpu_gains import gain_of, work_to_judge
from gpuwhy.advice.speed.wasted_work import without_checkpointing
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.gpu_work import figures
from gpuwhy.rules.rule import Rule
from gpuwhy.units import size

DOC = """\
Gradient checkpointing saves memory by running the forward pass again during the backward pass. It is reported when the
job would fit in 80% of the GPU even if it kept every tensor that the checkpointed code allocates, or three times as
much where the inputs differ in length. The gain is the measured time of that code."""

ROOM = 0.8
LONGER_LATER = 3


def check(facts: Facts) -> Finding | None:
    job = facts.job
    found, held = (job.computing.checkpointing, job.memory.contents) if job else (None, None)
    if not job or not found or not held or not work_to_judge(job) or job.memory.oom:
        return None
    needed = held.used + found.saved * (LONGER_LATER if job.memory.input and job.memory.input.uneven else 1)
    gain = gain_of(job, 1 - found.share)
    if needed > ROOM * held.total or gain < MIN_GAIN:
        return None
    return Finding(
        RULE.id,
        "info",
        "measured",
        f"Gradient checkpointing takes {found.share:.0%} of the GPU's time, to save memory that the job can spare.",
        (f"Without it, the steps that were seen would need at most {size(needed)} of {size(held.total)}.",),
        found.location,
        fix_for(facts, without_checkpointing(job, gain)),
        figures(gain, gain),
    )


RULE = Rule("needless-checkpointing", "Activations are recomputed though they would fit", DOC, check)
