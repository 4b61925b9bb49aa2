"""The end of a verdict whose largest gain lies in the GPU's busy time."""

from __future__ import annotations

from typing import Sequence

from gpuwhy.advice.speed.gains import MIN_GAIN
from gpuwhy.report import Finding
from gpuwhy.units import times

_HOW = {
    "emulated-dtype": "in float16",
    "full-precision": "in a lower precision",
    "padding-waste": "with less padding",
    "unfused-attention": "with fused attention",
    "memory-bound-kernels": "with fewer memory-bound kernels",
    "needless-checkpointing": "without gradient checkpointing",
    "communication-bound": "with less time in communication between the GPUs",
}


def in_busy_time(findings: Sequence[Finding], busy: float | None) -> str | None:
    """None where idle time holds the largest gain, or a problem of unknown size comes first."""
    first = next((finding for finding in findings if finding.is_problem), None)
    best = max((finding for finding in findings if finding.gain), key=lambda one: one.gain or 0.0, default=None)
    if not best or best.id not in _HOW or (best.gain or 0.0) < MIN_GAIN or (first and not first.gain):
        return None
    if any(finding.id == "launch-bound" for finding in findings):  # the GPU's savings would go to waiting
        return None
    dtype = best.data.get("dtype")
    how = "with TF32" if dtype == "tf32" else f"in {dtype}" if dtype else _HOW[best.id]
    amount = f"{'about' if best.data.get('expected_speedup') else 'up to'} {times(best.gain or 0.0)}"
    state = "" if busy is None else f" at {busy:.0%} utilization"
    return f"{state}, but could be {amount} faster {how}"
