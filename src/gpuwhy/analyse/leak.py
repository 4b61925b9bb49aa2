"""Whether the memory that a job carries from step to step keeps growing."""

from __future__ import annotations

from gpuwhy.facts.memory import Leak
from gpuwhy.location import Location
from gpuwhy.record.reader import Event, Events

MIN_READINGS = 5
MIN_GROWTH = 32 << 10  # bytes a step
RISING = 0.7  # of the changes from one reading to the next


def leak_of(process: Events, room: int | None) -> Leak | None:
    """Longer inputs also take more memory, but give it back: only what outlives its step by several counts."""
    by_step = {interval["memory"][0]: interval["memory"] for interval in process.all("stretch") if interval["memory"]}
    series = _since_last_release([row for _, row in sorted(by_step.items())][2:])
    if len(series) < MIN_READINGS or room is None:
        return None
    middle = len(series) // 2
    slopes = [
        (last[1] - first[1]) / (last[0] - first[0])
        for first, last in ((series[0], series[middle]), (series[middle], series[-1]))
    ]
    rises = sum(later[1] > earlier[1] for earlier, later in zip(series, series[1:]))
    if min(slopes) < MIN_GROWTH or rises < RISING * (len(series) - 1):
        return None
    per_step = (series[-1][1] - series[0][1]) / (series[-1][0] - series[0][0])
    traces = [trace for trace in process.all("leak") if trace["makers"] is not None or trace["keeper"]]
    found = next((trace for trace in reversed(traces) if _confirms(trace, per_step)), None)
    if traces and not found:
        return None
    left = int(max(0, room - max(series[-1][3], series[-1][1])) / per_step)
    referrer, makers = (found or {}).get("keeper"), (found or {}).get("makers") or [{}]
    if referrer and referrer.get("room") is not None and referrer["room"] < left:  # a buffer that will be full first
        return None
    return Leak(per_step, left, _place(makers[0]), _place(referrer or {}), referrer and referrer["name"])


def _since_last_release(series: list[list[int]]) -> list[list[int]]:
    """Memory that is collected through an epoch and then let go is no leak, unless it later grows past that."""
    highest = 0
    for index, row in enumerate(series):
        if index >= MIN_READINGS and row[1] < series[0][1] + (highest - series[0][1]) / 4:
            later = series[index:]
            return _since_last_release(later) if max(other[1] for other in later) > 1.2 * highest else []
        highest = max(highest, row[1])
    return series


def _confirms(trace: Event, per_step: float) -> bool:
    if trace["makers"] is None:
        return True
    return bool(sum(maker["bytes"] for maker in trace["makers"]) >= per_step / 4)


def _place(found: Event) -> Location | None:
    return Location(found["file"], found["line"], found["code"] or None) if found.get("file") else None
