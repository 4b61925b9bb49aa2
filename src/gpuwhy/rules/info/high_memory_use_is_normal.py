from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import Rule
from gpuwhy.units import size

DOC = """\
PyTorch keeps freed GPU memory for reuse, so nvidia-smi shows a job's peak. Nearly full VRAM is no leak, and says \
nothing about utilization."""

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
