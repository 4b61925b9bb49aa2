"""Remedies for a job whose GPU memory Windows spills into system RAM."""

from __future__ import annotations

import math
from dataclasses import replace

from gpuwhy.advice.memory.demand import demand_of
from gpuwhy.advice.memory.workload import Plan, plan_for
from gpuwhy.advice.own_code import installed_package
from gpuwhy.advice.remedy import Remedy
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job
from gpuwhy.facts.memory import OomSnapshot
from gpuwhy.facts.windows import WindowsUse
from gpuwhy.knowledge import numbers
from gpuwhy.report import Edit
from gpuwhy.units import size

USABLE = 0.92  # of the GPU: the driver and the job's CUDA context take the rest
FITS = 0.9  # of the room, since the allocator's blocks never pack perfectly
POLICY_DRIVER = (546, 1)
_SMALLER = Plan(
    Remedy("Lower the batch size until it fits.", alternatives=("Use mixed precision or gradient checkpointing.",))
)


def plan(facts: Facts, job: Job, use: WindowsUse) -> Plan:
    alone, others = int(USABLE * use.total), _held_by_others(job, use)
    room = max(alone - others, use.total // 10)
    fraction, device = math.floor(room / use.total * 20) / 20, job.gpus[0].cuda_index
    cap = f"torch.cuda.set_per_process_memory_fraction({fraction:g}{f', {device}' if device else ''})"
    if job.memory.leak:
        return Plan(Remedy("Its memory grows with every step: fix that leak first."))
    if use.peak <= FITS * room and not installed_package(job):
        action = f"Its tensors take only {size(use.peak)}: limit PyTorch's cache, before the model is made."
        return Plan(Remedy(action, edits=(Edit(None, cap),)))
    found = _to_fit(facts, job, room)
    remedy = replace(found.remedy, alternatives=(*found.remedy.alternatives, _fail_instead(facts, use, cap)))
    if FITS * room < use.peak <= FITS * alone:
        action = f"It would fit without the {size(others)} that other programs hold: close them."
        remedy = Remedy(action, alternatives=(remedy.action, *remedy.alternatives))
    return Plan(remedy, found.data)


def _held_by_others(job: Job, use: WindowsUse) -> int:
    if use.used and use.dedicated:
        return max(0, use.used - use.dedicated)
    return job.memory.desktop + sum(holder.size or 0 for holder in job.memory.holders)


def _to_fit(facts: Facts, job: Job, room: int) -> Plan:
    """The same as if the job had run out of memory."""
    contents, fed = job.memory.contents, any(loader.batch_size for loader in job.loaders)
    if not contents:
        return _SMALLER
    count = job.models[0].parameters if job.models else None
    oom = OomSnapshot(
        contents, 0, room, job.steps, "backward", True, fed=fed, input=job.memory.input, model_count=count
    )
    demand = demand_of(job, oom)
    return plan_for(facts, job, oom, demand) if demand else _SMALLER


def _fail_instead(facts: Facts, use: WindowsUse, cap: str) -> str:
    """The driver's switch is reported to have no effect under WSL."""
    opening = "To get an out-of-memory error in place of the slowdown"
    driver = numbers(facts.machine.driver.version or "")
    if facts.machine.wsl or () < driver < POLICY_DRIVER:
        return f"{opening}, call `{cap}` first in the script."
    return (
        f"{opening}: in NVIDIA Control Panel > Manage 3D settings > Program Settings, add "
        f"{use.program or 'the python.exe that Task Manager shows for the job'}, set CUDA - Sysmem Fallback Policy to "
        "Prefer No Sysmem Fallback, and start the job again."
    )
