"""GPU time between pairs of events, added up once the GPU has reached them."""

from __future__ import annotations

from typing import Any, Callable, Tuple

from ..gpu import Event, elapsed
from ..journal import Journal

MOST_ROWS = 3000

Span = Tuple[Tuple[Any, ...], Event, Event]  # what ran, and the events around it


def recorder(
    journal: Journal, spans: list[Span], write: Callable[[list[list[Any]]], None], last: Event
) -> Callable[[], bool]:
    """For `Intervals.later`. `write` gets a row for each thing that ran, ending in its calls and its seconds."""

    def add_up() -> None:
        sums: dict[tuple[Any, ...], tuple[int, float]] = {}
        for what, began, ended in spans:
            calls, seconds = sums.get(what, (0, 0.0))
            sums[what] = calls + 1, seconds + max(0.0, elapsed(began, ended))
        longest = sorted(sums.items(), key=lambda item: -item[1][1])[:MOST_ROWS]
        write([[*what, calls, round(seconds, 7)] for what, (calls, seconds) in longest])

    def record() -> bool:
        if not last.query():
            return False
        journal.guarded("operators", add_up)()
        return True

    return record


def type_name(dtype: Any) -> str:
    return str(dtype).replace("torch.", "")
