"""Remedies for a job that runs out of the computer's RAM."""

from __future__ import annotations

from gpuwhy.advice.remedy import Remedy

HUGE = 64 << 30  # one request of this size is a wrong shape more often than a full machine

_LESS = (
    "Use fewer DataLoader workers: each holds its own batches.",
    "Read samples on demand instead of keeping them all.",
    "Keep loss.item() rather than tensors from step to step.",
)
_FREE = "Close other programs, or keep less data in RAM."
# By what enforced the limit.
_ACTIONS = {
    "slurm": "Ask for more RAM with `#SBATCH --mem`.",
    "container": "Raise the limit: `docker run --memory`, or resources.limits.memory in Kubernetes.",
    "kernel": _FREE,
    "notebook": "Choose a runtime with more RAM, or keep less data in it.",
    "allocator": _FREE,
    "signal": "Confirm it in the kernel's log (under Slurm, with `sacct -j`), then give the job more RAM.",
}


def remedy(by: str, requested: int | None) -> Remedy:
    if requested and requested >= HUGE:
        return Remedy("Check the shapes on the failing line: a single array this large is rarely meant.")
    commands = ("sudo dmesg -T | grep -i 'killed process'",) if by == "signal" else ()
    return Remedy(_ACTIONS[by], commands=commands, alternatives=_LESS)
