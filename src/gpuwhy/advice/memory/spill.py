"""How to make a job fit that Windows lets spill, and how to make it fail in place of crawling."""

from __future__ import annotations

import math
from typing import Any, Mapping

from gpuwhy.advice.memory.remedies import remedy_for
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job
from gpuwhy.facts.memory import OomSnapshot
from gpuwhy.facts.windows import WindowsUse
from gpuwhy.knowledge import numbers
from gpuwhy.report import Edit, Fix
from gpuwhy.units import size

USABLE = 0.92  # of the GPU: the driver and the job's CUDA context take the rest
FITS = 0.9  # of the room, since the allocator's blocks never pack perfectly
POLICY_DRIVER = (546, 1)
_SMALLER = "Make it fit: lower the batch size, or use mixed precision or gradient checkpointing."


def remedy(facts: Facts, job: Job, use: WindowsUse) -> tuple[Fix, Mapping[str, Any]]:
    alone = int(USABLE * use.total)
    others = _others(job, use)
    room = max(alone - others, use.total // 10)
    fraction, device = math.floor(room / use.total * 20) / 20, job.gpus[0].cuda_index
    cap = f"torch.cuda.set_per_process_memory_fraction({fraction:g}{f', {device}' if device else ''})"
    if job.memory.leak:
        return Fix("Its memory grows with every step: fix that leak first."), {}
    if use.peak <= FITS * room:
        text = (
            f"Its tensors take {size(use.peak)} at most, which fits: the rest is PyTorch's cache. With this limit, "
            "set before the model is made, PyTorch frees its cache in place of spilling."
        )
        return Fix(text, edits=(Edit(None, cap),)), {}
    advice, data = _to_fit(job, room)
    if use.peak <= FITS * alone:
        advice = f"It would fit without the {size(others)} that other programs hold: close them. Otherwise: {advice}"
    return Fix(f"{advice}\n{_to_fail(facts, use, cap)}"), data


def _others(job: Job, use: WindowsUse) -> int:
    if use.used and use.dedicated:
        return max(0, use.used - use.dedicated)
    return job.memory.desktop + sum(holder.size or 0 for holder in job.memory.holders)


def _to_fit(job: Job, room: int) -> tuple[str, Mapping[str, Any]]:
    """The fix of a job that ran out, had this one been let to."""
    contents, fed = job.memory.contents, any(loader.batch_size for loader in job.loaders)
    if not contents:
        return _SMALLER, {}
    count = job.models[0].parameters if job.models else None
    oom = OomSnapshot(
        contents, 0, room, job.steps, "backward", True, fed=fed, input=job.memory.input, model_count=count
    )
    found = remedy_for(job, oom)
    return (found.advice, found.data) if found else (_SMALLER, {})


def _to_fail(facts: Facts, use: WindowsUse, cap: str) -> str:
    """The driver's switch is reported to have no effect under WSL."""
    opening = "To get an out-of-memory error in place of the slowdown"
    driver = numbers(facts.machine.driver.version or "")
    if facts.machine.wsl or () < driver < POLICY_DRIVER:
        return f"{opening}, call {cap} first in the script."
    return (
        f"{opening}: in NVIDIA Control Panel > Manage 3D settings > Program Settings, add "
        f"{use.program or 'the python.exe that Task Manager shows for the job'}, set CUDA - Sysmem Fallback Policy to "
        "Prefer No Sysmem Fallback, and start the job again."
    )
