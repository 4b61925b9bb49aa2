"""Millions of timed events, kept as arrays of numbers."""

from __future__ import annotations

import heapq
from array import array
from typing import Iterator, Tuple

RUN = 100_000

# The start, the length negated so that what encloses comes first, and three numbers that depend on the kind of event.
Span = Tuple[float, float, int, int, int]


class Spans:
    """Iterates in the order of time."""

    def __init__(self) -> None:
        self.recent: list[Span] = []
        self._runs: list[tuple[array[float] | array[int], ...]] = []

    def pack(self, least: int = RUN) -> None:
        if len(self.recent) >= least:
            self.recent.sort()
            self._runs.append(tuple(array(code, column) for code, column in zip("ddqqq", zip(*self.recent))))
            self.recent.clear()

    def __bool__(self) -> bool:
        return bool(self.recent or self._runs)

    def __iter__(self) -> Iterator[Span]:
        self.pack(1)
        return heapq.merge(*(zip(*run) for run in self._runs))
