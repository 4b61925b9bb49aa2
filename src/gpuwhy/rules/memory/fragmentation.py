from __future__ import annotations

from gpuwhy.advice.memory.fragmentation import remedy
from gpuwhy.advice.own_code import fix_for
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.memory.breakdown import breakdown_for
from gpuwhy.rules.rule import Rule
from gpuwhy.units import size

DOC = """\
PyTorch's cache holds enough unused VRAM for the request, a tenth of the GPU or more, but in pieces that are too
small.

Set `PYTORCH_CUDA_ALLOC_CONF` to `expandable_segments:True` (torch 2.1, Linux) or `max_split_size_mb:128` (torch
1.10). `empty_cache()` does not help."""


def check(facts: Facts) -> Finding | None:
    breakdown = breakdown_for(facts, "oom-fragmentation")
    if not breakdown:
        return None
    cached = size(breakdown.figures.cached or 0)
    summary = f"Out of GPU memory through fragmentation: {cached} of cache is unused, but in pieces too small."
    return breakdown.finding("measured", summary, fix_for(facts, remedy(facts, breakdown.figures)))


RULE = Rule("oom-fragmentation", "GPU memory is fragmented", DOC, check)
