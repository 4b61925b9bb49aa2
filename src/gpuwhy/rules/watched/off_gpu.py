"""`model-on-cpu`, for a Python that has loaded torch and works on the CPU, with no GPU."""

from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.facts.watched import Program
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.device.course import MIN_SECONDS
from gpuwhy.shell import command, shell_of
from gpuwhy.units import number

IN_MODEL = 0.1  # of its stack's samples
_MOVE = 'If it trains, send the model and each batch to the GPU: model.to("cuda"), x = x.to("cuda").'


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
    reason, fix = _cause(facts, job.program)
    computing = job.profile.costs_of("computing") if job.profile else ()
    return Finding(
        "model-on-cpu",
        "warning",
        "measured" if runs_model else "likely",
        f"{job.label} has loaded PyTorch and works on the CPU, but is not on any GPU.",
        (f"It keeps {number(job.effort.cores)} cores busy. {sign} {reason}".strip(),),
        computing[0].location if computing else None,
        fix,
    )


def _cause(facts: Facts, program: Program) -> tuple[str, Fix]:
    python = ("--python", program.interpreter) if program.interpreter else ()
    check = (command(("gpuwhy", "check", *python), shell_of(facts.machine)),)
    if program.cpu_build:
        return "Its PyTorch is a CPU-only build.", Fix("This prints the command that installs the right one.", check)
    if program.mask in ("", "-1"):
        reason = f'It was started with {VISIBLE_DEVICES}="{program.mask}", which hides every GPU.'
        return reason, Fix("If that was not meant, start it without the variable.")
    return "", Fix(f"{_MOVE} If it does so only when CUDA is available, see whether it is:", check)
