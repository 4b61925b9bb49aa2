from __future__ import annotations

from gpuwhy.advice.memory import release
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.device.starved import next_step
from gpuwhy.rules.device.utilization import pattern_of
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration, size

DOC = """\
`gpuwhy watch` saw a process hold VRAM at 0% utilization: often an open notebook, a suspended job or a crashed run. A
server without requests looks the same. It is a warning from 1 GiB or a tenth of the GPU."""

MUCH, MUCH_OF_GPU = 1 << 30, 0.1


def check(facts: Facts) -> Finding | None:
    job = facts.watched
    if not job or not job.gpu or job.desktop or job.other_gpus or pattern_of(job) != "idle":
        return None
    held = job.held if job.held is not None else None if job.company else job.gpu.memory_used_bytes
    much = bool(held and held >= min(MUCH, MUCH_OF_GPU * (job.gpu.memory_bytes or float("inf"))))
    working = bool(job.effort and job.effort.working)
    is_awake = bool(job.effort and job.effort.awake and job.program and job.program.torch and not job.notebook)
    amount = "memory" if job.held is None else size(job.held)
    on_cpu = "It is at work on the CPU: it may be loading, compiling, or running its model there."
    awake = "It is not asleep: it may be waiting for data so long that its utilization rounds to 0%."
    return Finding(
        RULE.id,
        "warning" if much and not (job.effort and job.effort.growing) else "info",
        "measured" if job.held is not None else "likely",
        f"{job.label} holds {amount} on GPU {job.gpu.index}, and gave it no work in {duration(job.seconds)}.",
        (on_cpu,) if working else (awake,) if is_awake else (),
        fix=next_step(job) if working or is_awake else release.idle_process(job).as_fix(facts),
        data={"held_bytes": job.held},
    )


RULE = Rule("idle-holds-memory", "A process holds GPU memory, and does no work", DOC, check)
