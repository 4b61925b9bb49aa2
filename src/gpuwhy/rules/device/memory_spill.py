from __future__ import annotations

from typing import Iterator

from gpuwhy.advice.memory.spill import remedy
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job
from gpuwhy.facts.windows import Jump, WindowsUse
from gpuwhy.knowledge import numbers
from gpuwhy.report import Finding
from gpuwhy.rules import speed
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration, size

DOC = """\
On Windows and under WSL, drivers from 536.40 do not fail when the GPU is full. They put the rest in system RAM, which
Task Manager calls shared GPU memory, and the job goes on at a fraction of its speed while the GPU looks busy.

It is measured when the GPU is full, Windows counts shared memory for the job, and PyTorch holds more than the job has
on the GPU. Shared memory alone proves nothing, since pinned buffers may count as that too. Without Windows' counters
it is likely when PyTorch holds more than the GPU has, or when steps became several times slower just as the job filled
the GPU. A full GPU alone is normal.

Make the job fit, usually with a smaller batch. To get an error in place of the slowdown, set the driver's Sysmem
Fallback Policy, or call `torch.cuda.set_per_process_memory_fraction`."""

FULL = 0.85  # of the GPU: an allocation that does not fit leaves a gap
BRIMFUL = 0.95
LEAST_SPILL = 0.02  # of the GPU
LEAST_JUMP = 2.0  # beyond the growth in memory, since more work takes more of both
MATTERS = 0.5  # the GPU utilization below which the job is waiting for something else
FIRST_DRIVER = (536, 40)
EFFECTS = (*speed.OUTRANKS, "slowdown-during-run")


def check(facts: Facts) -> Finding | None:
    job, use = facts.job, facts.windows
    if not job or not use or (job.memory.oom and not job.memory.oom.survived):
        return None
    spilled, jump = _spilled(use), _jump(use)
    if not spilled and not (jump and _jump_suffices(facts, job, use)):
        return None
    counted = bool(spilled) and use.shared is not None and not use.guessed
    idle = job.timing is not None and job.timing.busy is not None and job.timing.busy < MATTERS
    data: dict[str, float] = {"spilled_bytes": spilled} if spilled else {}
    summary = "The job does not fit on the GPU, and Windows keeps part of it in system RAM, which is far slower."
    if jump and job.timing and not idle:
        data["speedup"] = round(max(1.0, job.timing.step / jump.before), 2)
    if idle:
        summary += " That will show once the GPU stops waiting."
    fix, advised = remedy(facts, job, use)
    return Finding(
        RULE.id,
        "info" if idle else "warning",
        "measured" if counted else "likely",
        summary,
        tuple(_evidence(use, spilled)),
        fix=fix,
        data={**data, **advised},
    )


def _spilled(use: WindowsUse) -> int:
    """How much of PyTorch's memory is not on the GPU. Pinned buffers are no part of `reserved`."""
    if use.shared is None or use.dedicated is None:
        outside = use.reserved - min(use.total, use.used if use.used and _is_full(use, FULL) else use.total)
    else:
        outside = min(use.shared, use.reserved - use.dedicated) if _is_full(use, FULL) else 0
    return outside if outside >= LEAST_SPILL * use.total else 0


def _is_full(use: WindowsUse, share: float) -> bool:
    return max(use.used or 0, use.reserved) >= share * use.total


def _jump(use: WindowsUse) -> Jump | None:
    jump = use.jump
    return jump if jump and jump.after >= LEAST_JUMP * jump.growth * jump.before else None


def _jump_suffices(facts: Facts, job: Job, use: WindowsUse) -> bool:
    """Only where nothing contradicts it, and nothing else explains it."""
    denied = use.shared is not None and use.shared < LEAST_SPILL * use.total
    old_driver = () < numbers(facts.machine.driver.version or "") < FIRST_DRIVER
    slowdowns = {reason for trace in facts.logs.traces for one in trace.readings for reason in one.slowdowns or ()}
    alone_and_busy = job.timing and (job.timing.busy or 0) >= FULL and not job.timing.other_processes
    excused = denied or old_driver or slowdowns - {"idle", "power-cap"}
    return bool(_is_full(use, BRIMFUL) and alone_and_busy and not excused)


def _evidence(use: WindowsUse, spilled: int) -> Iterator[str]:
    outside = f": at least {size(spilled)} is not on it" if spilled else ", which is full"
    yield f"PyTorch holds {size(use.reserved)} on a GPU of {size(use.total)}{outside}."
    if use.shared is not None and use.dedicated is not None:
        yield f"Windows counts {size(use.dedicated)} of dedicated and {size(use.shared)} of shared memory for the job."
    if use.jump and use.jump.after >= LEAST_JUMP * use.jump.before:
        yield f"When its memory grew, a step went from {duration(use.jump.before)} to {duration(use.jump.after)}."


RULE = Rule("memory-spill", "The job's GPU memory spills into system RAM", DOC, check, EFFECTS)
