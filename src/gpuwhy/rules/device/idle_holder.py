from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.facts.watched import Watched
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.device.course import course_of
from gpuwhy.rules.device.starved import next_step
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration, size

DOC = """\
`gpuwhy watch` saw a process hold memory on a GPU, and give that GPU no work during the whole window. Often it is a
notebook that was left open, a job that was suspended with Ctrl-Z, or the remains of a crashed run. A server that waits
for requests, a job that is still loading, and one so starved that its GPU is under 1% busy look the same.

It costs other jobs memory, and no speed. It is a warning from 1 GiB or a tenth of the GPU. The memory returns when the
process ends; in a notebook, `gpuwhy.free_memory()` gives back what it can without a restart."""

MUCH, MUCH_OF_GPU = 1 << 30, 0.1


def check(facts: Facts) -> Finding | None:
    job = facts.watched
    if not job or not job.gpu or job.desktop or job.other_gpus or course_of(job) != "idle":
        return None
    held = job.held if job.held is not None else None if job.company else job.gpu.memory_used_bytes
    much = bool(held and held >= min(MUCH, MUCH_OF_GPU * (job.gpu.memory_bytes or float("inf"))))
    working = bool(job.effort and job.effort.working)
    stirring = bool(job.effort and job.effort.awake and job.program and job.program.torch and not job.notebook)
    amount = "memory" if job.held is None else size(job.held)
    on_cpu = "It is at work on the CPU: it may be loading, compiling, or running its model there."
    awake = "It is not asleep: it may be waiting for data so long that its share rounds to 0%."
    return Finding(
        RULE.id,
        "warning" if much and not (job.effort and job.effort.growing) else "info",
        "measured" if job.held is not None else "likely",
        f"{job.label} holds {amount} on GPU {job.gpu.index}, and gave it no work in {duration(job.seconds)}.",
        (on_cpu,) if working else (awake,) if stirring else (),
        fix=next_step(job) if working or stirring else _release(job),
        data={"held_bytes": job.held},
    )


def _release(job: Watched) -> Fix:
    """No command ends it: it may hold results that were never saved."""
    if job.notebook:
        return Fix("If you are done with that notebook, shut its kernel down. Or run gpuwhy.free_memory() in a cell.")
    whose = f" It belongs to {job.program.user}." if job.program and job.program.user else ""
    return Fix(f"If it is left over, and has nothing unsaved, end it: the memory returns at once.{whose}")


RULE = Rule("idle-holds-memory", "A process holds GPU memory, and does no work", DOC, check)
