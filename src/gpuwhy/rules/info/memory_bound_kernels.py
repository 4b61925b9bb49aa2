from __future__ import annotations

from dataclasses import replace

from gpuwhy.advice.own_code import fix_for
from gpuwhy.advice.speed import gains
from gpuwhy.advice.speed.fusion import fusions
from gpuwhy.facts import Facts
from gpuwhy.facts.kernels import seconds_of
from gpuwhy.report import Finding
from gpuwhy.rules import speed
from gpuwhy.rules.info.gpu_bound import BUSY
from gpuwhy.rules.rule import Rule

DOC = """\
Much of a busy GPU's time goes to kernels that read and write whole tensors and compute little: elementwise operators,
norms, reductions, an unfused optimizer, or changes of layout around convolutions. `torch.compile`, `fused=True` and
channels-last remove some of that traffic. This needs timed operators: a trace, or `gpuwhy run --profile`.

The gain is an estimate. Fusing is taken to save half of those kernels' time, and never more than PyTorch's published
figures: 43% for compiling on an A100, and 35% for channels-last. Desktop GPUs gain less."""


def check(facts: Facts) -> Finding | None:
    job = facts.job
    work, busy = (job.work, job.busy) if job else (None, None)
    if not job or not work or not work.seconds or busy is None or busy < BUSY or job.crash:
        return None
    computing = work.seconds - seconds_of(work.of("communication"))
    found = fusions(facts, job, work, computing) if computing > 0 else []
    if not found:
        return None
    best, of_the_time = found[0], max(0.0, busy - (work.exposed_communication or 0.0)) / computing
    ceiling, gain = (1 / max(1 - part * of_the_time, 1 / gains.MOST_GAIN) for part in (best.seconds, best.saved))
    if gain < gains.MIN_GAIN:
        return None
    remedy = replace(best.remedy, gain=gain, alternatives=tuple(one.remedy.action for one in found[1:]))
    top = best.operators[0]
    return Finding(
        RULE.id,
        "info",
        "likely",
        f"{best.what} take {best.seconds / work.seconds:.0%} of the GPU's time.",
        ("Such kernels are limited by the GPU's memory, not by its arithmetic.", f"The costliest is {top.name}."),
        top.location,
        fix_for(facts, remedy, in_code=True),
        speed.gain_figures(ceiling, remedy),
        key_evidence=0,
    )


RULE = Rule("memory-bound-kernels", "The GPU spends its time on kernels that could be fused", DOC, check)
