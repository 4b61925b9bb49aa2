from __future__ import annotations

from gpuwhy.advice.memory import host
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.rule import Rule
from gpuwhy.units import size

DOC = """\
The job ran out of the computer's RAM, not VRAM. Slurm and containers set limits far below what the machine has. Ask
for more, or use fewer DataLoader workers. A bare "Killed" is only likely, since a person or a scheduler can send it
too."""

# By what enforced the limit.
_SUMMARIES = {
    "slurm": "Slurm killed the job for using more RAM than it asked for.",
    "container": "The job was killed at the RAM limit of its container or control group.",
    "kernel": "Linux killed the job because the machine's RAM was used up.",
    "notebook": "The notebook's session was ended because its RAM was used up.",
    "allocator": "The job asked for more RAM than the system would give.",
    "signal": "The {victim} was killed from outside, most often because the RAM ran out.",
}


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("host-out-of-memory")
    worker = facts.symptom("worker-start")
    if not symptom or (worker and worker.details["reason"] == "paging-file"):
        return None
    by, requested = symptom.details["by"], symptom.details.get("requested")
    # Launchers and schedulers also kill what is left of a job that ended for another reason.
    if by == "signal" and facts.symptom("time-limit", "gpu-out-of-memory", "shm-exhausted"):
        return None
    request = f" The request was for {size(requested)}." if requested else ""
    return Finding(
        RULE.id,
        "error",
        "likely" if by == "signal" else "measured",
        _SUMMARIES[by].format(victim="DataLoader worker" if symptom.details.get("worker") else "job"),
        (f"This is the computer's memory, not the GPU's.{request}", symptom.quote),
        symptom.location,
        host.remedy(by, requested).as_fix(facts),
    )


RULE = Rule("host-out-of-memory", "The computer's RAM ran out", DOC, check)
