"""What the rules about the GPU's own work share."""

from __future__ import annotations

from typing import Sequence

from gpuwhy.facts.kernels import Operator
from gpuwhy.location import Location


def costliest_line(operators: Sequence[Operator]) -> Location | None:
    lines: dict[Location, float] = {}
    for one in operators:
        if one.location:
            lines[one.location] = lines.get(one.location, 0.0) + (one.seconds or 0.0)
    return max(lines, key=lines.__getitem__, default=None)


def figures(gain: float, expected: float | None) -> dict[str, float | None]:
    return {"speedup": round(gain, 2), "expected_speedup": expected and round(expected, 2)}
