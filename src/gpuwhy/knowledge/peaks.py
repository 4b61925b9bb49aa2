"""The rates that GPUs reach at most, as their makers publish them."""

from __future__ import annotations

import re

from gpuwhy.facts.machine import Gpu
from gpuwhy.knowledge import table


def peak_flops(gpu: Gpu, arithmetic: str | None) -> float | None:
    """For dense products in "float64", "float32", "tf32", "float16", "bfloat16" or "float8", in FLOP/s.

    None for a GPU that is not in the table, and for a type that it has no hardware for.
    """
    rate = _row(gpu).get("float8" if arithmetic and arithmetic.startswith("float8") else arithmetic or "")
    return rate * 1e12 if rate else None


def bandwidth(gpu: Gpu) -> float | None:
    """Of its memory, in bytes a second."""
    rate = _row(gpu).get("memory")
    return rate * 1e9 if rate else None


def _row(gpu: Gpu) -> dict[str, float | None]:
    peaks, name = table("peaks"), gpu.name or ""
    if re.search(peaks["left_out"], name, re.IGNORECASE):
        return {}
    rows = (row for row in peaks["gpus"] if re.search(rf"(?<![a-z0-9])(?:{row[0]})(?![a-z0-9])", name, re.IGNORECASE))
    return dict(zip(peaks["columns"], next(rows, [""])[1:]))
