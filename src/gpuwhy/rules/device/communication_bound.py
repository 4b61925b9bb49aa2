from __future__ import annotations

import re

from gpuwhy.advice.own_code import fix_for
from gpuwhy.advice.speed import communication, gains
from gpuwhy.facts import Facts
from gpuwhy.facts.kernels import Operator, seconds_of
from gpuwhy.report import Finding
from gpuwhy.rules import speed
from gpuwhy.rules.rule import Rule
from gpuwhy.units import number, times

DOC = """\
For much of the time the GPU runs only a collective, such as all_reduce, and computes nothing. `nvidia-smi` counts that
as utilization. A collective also lasts while it waits for a slower rank, so give `gpuwhy explain` the folder with every
rank's trace: it judges the rank that the others wait for.

While gradients are accumulated, `no_sync()` saves all exchanges but the last. Otherwise give each GPU more work between
exchanges, or use faster links."""

MIN_SHARE = 0.15
ACCUMULATES = 1.75  # exchanges of gradients for each optimizer step


def check(facts: Facts) -> Finding | None:
    job = facts.job
    work = job.work if job else None
    share = work.exposed_communication if work else None
    if not job or not work or not share or share < MIN_SHARE or job.busy is None:
        return None
    ceiling, passes = 1 / max(1 - share, 1 / gains.MOST_GAIN), work.reduced_backwards or 0.0
    collectives = work.of("communication")
    is_ddp = passes > 0 and seconds_of(one for one in collectives if _reduces(one)) > seconds_of(collectives) / 2
    if is_ddp and passes >= ACCUMULATES:
        remedy = communication.no_sync()
        cause = f"Gradients are exchanged {number(passes).replace('.0', '')} times for each optimizer step."
        ceiling = 1 / max(1 - share * (1 - 1 / passes), 1 / gains.MOST_GAIN)
    else:
        remedy, cause = communication.more_work(job, is_ddp), None
    alone = not facts.group or bool(facts.group.missing)
    waits = "That includes any wait for a slower rank, which the traces of all ranks would show." if alone else None
    return Finding(
        RULE.id,
        "warning",
        "measured",
        f"For {share:.0%} of the time the GPU only communicates. Up to {times(ceiling)} faster with less of that.",
        tuple(filter(None, (cause, waits, *(f"The longest is {one.name}." for one in collectives[:1])))),
        next((one.location for one in collectives[:1]), None),
        fix_for(facts, remedy),
        {**speed.gain_figures(ceiling, remedy), "exposed_communication": round(share, 3)},
        key_evidence=bool(cause) + bool(waits),
    )


def _reduces(operator: Operator) -> bool:
    """Gradients, as DistributedDataParallel does."""
    return operator.backward and not re.search("gather|scatter|all_to_all|send|recv", operator.name, re.IGNORECASE)


RULE = Rule("communication-bound", "The GPU waits for communication with other GPUs", DOC, check, speed.OUTRANKS)
