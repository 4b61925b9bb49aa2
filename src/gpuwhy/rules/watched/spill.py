"""A spill, as far as it shows from outside: what PyTorch holds is not known, so pinned buffers would look the same."""

from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.device.memory_spill import BRIMFUL, MATTERS, RULE
from gpuwhy.units import size

MUCH = 0.1  # of the GPU


def check(facts: Facts) -> Finding | None:
    job = facts.watched
    if not job or not job.gpu or not job.gpu.memory_bytes or job.desktop or (job.busy or 0) < MATTERS:
        return None
    total, used = job.gpu.memory_bytes, max(job.gpu.memory_used_bytes or 0, job.held or 0)
    if not job.shared or job.shared < MUCH * total or used < BRIMFUL * total:
        return None
    return Finding(
        RULE.id,
        "info",
        "likely",
        f"{job.label} may have spilled into system RAM: GPU {job.gpu.index} is full, and the job has "
        f"{size(job.shared)} of shared memory. It would then be slow, however busy it looks.",
        fix=Fix("Pinned buffers look the same from here. To know, start the job with: gpuwhy run --steps 20"),
        data={"shared_bytes": job.shared},
    )
