"""`model-on-cpu`, for a Python that has loaded torch and works on the CPU, with no GPU."""

from __future__ import annotations

from gpuwhy.advice.placement.to_gpu import cause_in_process
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.device.utilization import MIN_SECONDS
from gpuwhy.units import number

IN_MODEL = 0.1  # of its stack's samples


def check(facts: Facts) -> Finding | None:
    job = facts.watched
    if not job or job.gpu or job.doubtful or not job.program or not job.program.torch or not job.effort:
        return None
    if job.seconds < MIN_SECONDS or not job.effort.working:
        return None
    runs_model = bool(job.profile and job.profile.in_model >= IN_MODEL)
    if job.effort.growing and not runs_model:
        return None
    sign = "Its stack is in the model." if runs_model else "A job that only prepares data looks the same."
    cause = cause_in_process(facts, job.program)
    computing = job.profile.costs_of("computing") if job.profile else ()
    return Finding(
        "model-on-cpu",
        "warning",
        "measured" if runs_model else "likely",
        f"{job.label} has loaded PyTorch and works on the CPU, but is not on any GPU.",
        tuple(filter(None, (cause.reason, f"It keeps {number(job.effort.cores)} cores busy. {sign}"))),
        computing[0].location if computing else None,
        cause.remedy.as_fix(facts),
        key_evidence=1 + bool(cause.reason and not runs_model),
    )
