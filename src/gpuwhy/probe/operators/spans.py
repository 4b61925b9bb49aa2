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
    """For `Intervals.later`. `write` gets rows: what ran, its calls, their seconds, and those of the shortest."""

    def add_up() -> None:
        calls: dict[tuple[Any, ...], list[float]] = {}
        for what, began, ended in spans:
            calls.setdefault(what, []).append(max(0.0, elapsed(began, ended)))
        longest = sorted(calls.items(), key=lambda item: -sum(item[1]))[:MOST_ROWS]
        write([[*what, len(times), round(sum(times), 7), round(min(times), 7)] for what, times in longest])

    def record() -> bool:
        if not last.query():
            return False
        journal.guarded("operators", add_up)()
        return True

    return record


def type_name(dtype: Any) -> str:
    return str(dtype).replace("torch.", "")
