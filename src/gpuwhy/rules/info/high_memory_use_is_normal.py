from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import Rule
from gpuwhy.units import size

DOC = """\
PyTorch keeps the GPU memory that it has used, to use it again, so nvidia-smi and Task Manager show a job's peak \
rather than its present need. A nearly full GPU is no fault and no leak, and says nothing about how busy it is. It \
matters only to a second job, which gets what is left."""

NEARLY_FULL = 0.8


def check(facts: Facts) -> Finding | None:
    if facts.job or facts.symptoms:
        return None
    for gpu in facts.machine.nvidia:
        total, used = gpu.memory_bytes, gpu.memory_used_bytes
        if total and used and used >= NEARLY_FULL * total:
            summary = (
                f"{size(used)} of the {gpu.name or 'GPU'}'s {size(total)} is in use. While a job runs, that is normal."
            )
            note = f"PyTorch keeps freed memory for reuse. A second job would get only {size(max(0, total - used))}."
            return Finding(RULE.id, "info", "measured", summary, fix=Fix(note))
    return None


RULE = Rule("high-memory-use-is-normal", "A nearly full GPU is normal during a job", DOC, check)
