"""A set of moments, such as those in which some kernel ran."""

from __future__ import annotations

import bisect
from array import array


class Intervals:
    def __init__(self) -> None:
        self._starts, self._ends, self._before = array("d"), array("d"), array("d")

    def add(self, start: float, end: float) -> None:
        """In the order of their starts. They may overlap."""
        ends = self._ends
        if ends and start <= ends[-1]:
            if end > ends[-1]:
                ends[-1] = end
            return
        self._before.append(self._before[-1] + (ends[-1] - self._starts[-1]) if ends else 0.0)
        self._starts.append(start)
        ends.append(end)

    def __contains__(self, time: float) -> bool:
        at = bisect.bisect_right(self._starts, time) - 1
        return at >= 0 and time <= self._ends[at]

    def within(self, start: float, end: float) -> float:
        return self._until(end) - self._until(start) if start < end else 0.0

    def _until(self, time: float) -> float:
        at = bisect.bisect_right(self._starts, time) - 1
        return self._before[at] + (min(time, self._ends[at]) - self._starts[at]) if at >= 0 else 0.0
