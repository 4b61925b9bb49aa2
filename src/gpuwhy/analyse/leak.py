"""Whether the memory that a job carries from step to step keeps growing."""

from __future__ import annotations

from gpuwhy.facts.memory import Leak
from gpuwhy.location import Location
from gpuwhy.record import events
from gpuwhy.record.reader import Events

MIN_READINGS = 5
MIN_GROWTH = 32 << 10  # bytes a step
SURE_STEPS = 50  # before that, growth may be the workspace that cuBLAS takes for each new thread
RISING = 0.7  # of the changes from one reading to the next


def leak_of(process: Events, room: int | None) -> Leak | None:
    """Longer inputs also take more memory, but give it back: only what outlives its step by several counts."""
    by_step = {interval.memory.step: interval.memory for interval in process.all(events.Interval) if interval.memory}
    series = _since_last_release([row for _, row in sorted(by_step.items())][2:])
    if len(series) < MIN_READINGS or room is None:
        return None
    first, middle, last = series[0], series[len(series) // 2], series[-1]
    rises = sum(later.allocated > earlier.allocated for earlier, later in zip(series, series[1:]))
    if min(_growth(first, middle), _growth(middle, last)) < MIN_GROWTH or rises < RISING * (len(series) - 1):
        return None
    per_step = _growth(first, last)
    traces = [trace for trace in process.all(events.Leak) if trace.makers is not None or trace.referrer]
    found = next((trace for trace in reversed(traces) if _confirms(trace, per_step)), None)
    if traces and not found:
        return None
    left = int(max(0, room - max(last.peak, last.allocated)) / per_step)
    if not found and last.step - first.step < SURE_STEPS < left:
        return None
    referrer, maker = (found.referrer, next(iter(found.makers or ()), None)) if found else (None, None)
    if referrer and referrer.room is not None and referrer.room < left:  # a buffer that will be full first
        return None
    return Leak(per_step, left, _place(maker), _place(referrer), referrer.name if referrer else None)


def _growth(earlier: events.Allocator, later: events.Allocator) -> float:
    return (later.allocated - earlier.allocated) / (later.step - earlier.step)


def _since_last_release(series: list[events.Allocator]) -> list[events.Allocator]:
    """Memory that is collected through an epoch and then let go is no leak, unless it later grows past that."""
    highest = 0
    for index, row in enumerate(series):
        if index >= MIN_READINGS and row.allocated < series[0].allocated + (highest - series[0].allocated) / 4:
            later = series[index:]
            return _since_last_release(later) if max(other.allocated for other in later) > 1.2 * highest else []
        highest = max(highest, row.allocated)
    return series


def _confirms(trace: events.Leak, per_step: float) -> bool:
    if trace.makers is None:
        return True
    return sum(maker.bytes for maker in trace.makers) >= per_step / 4


def _place(found: events.LeakedBlocks | events.Referrer | None) -> Location | None:
    return Location(found.file, found.line, found.code or None) if found and found.file else None
