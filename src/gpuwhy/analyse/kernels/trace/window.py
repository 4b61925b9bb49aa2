"""The part of a trace that is judged, and what the GPU did in it."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median
from typing import Mapping, Sequence

from gpuwhy.analyse.kernels.kinds import kind_of
from gpuwhy.analyse.kernels.trace.intervals import Intervals
from gpuwhy.analyse.kernels.trace.launches import Launch
from gpuwhy.parse.trace.events import KERNEL, LOADER, OPTIMIZER, STEP, Label, Thread
from gpuwhy.parse.trace.spans import Spans

WARM_UP = 2  # a first step that takes so many times as long as the others is left out
FEW_LAUNCHES = 0.3  # of the kernels' time: with less launched in the trace, its host side is incomplete
MARGIN, SHORT_MARGIN = 0.03, 1000  # a share of the window, and microseconds


@dataclass(frozen=True)
class Window:
    start: float
    end: float
    steps: int  # 0 if the trace marks none
    host: tuple[float, float] | None  # in which the host launched this work; None if that is not in the trace
    skipped: int = 0  # steps of warm-up
    aside: float = 0.0  # of a single step, before its first kernel and after its last

    @property
    def length(self) -> float:
        return self.end - self.start


class Activity:
    """When the GPU ran kernels, kernels other than collectives, and anything at all."""

    def __init__(self, gpu: Spans, labels: Sequence[Label]) -> None:
        self.kernels, self.computing, self.anything = Intervals(), Intervals(), Intervals()
        for start, negated, index, _, _ in gpu:
            label, end = labels[index], start - negated
            self.anything.add(start, end)
            if label.category == KERNEL:
                self.kernels.add(start, end)
                if kind_of(None, label.name) != "communication":
                    self.computing.add(start, end)


def window_of(gpu: Spans, launches: Mapping[int, Launch], main: Thread, activity: Activity) -> Window:
    """From the first to the last kernel or copy that the steps launched, and any notable idle time at their ends.

    What was launched before the steps may still be running when they begin, and is no part of them.
    """
    steps = _steps(main, launches)
    skipped = _warm_up(steps)
    steps = steps[skipped:]
    first, last = (steps[0][0], steps[-1][1]) if steps else (float("-inf"), float("inf"))
    start = earliest = launched = float("inf")
    end = latest = float("-inf")
    linked = whole = 0.0
    for begin, negated, _, correlation, _ in gpu:
        launch = launches.get(correlation)
        earliest, latest, whole = min(earliest, begin), max(latest, begin - negated), whole - negated
        if launch:
            linked -= negated
            if first <= launch.start <= last:
                start, end, launched = min(start, begin), max(end, begin - negated), min(launched, launch.start)
    if start > end or linked < FEW_LAUNCHES * whole:
        return Window(earliest, latest, 0, None)
    least = max(SHORT_MARGIN, MARGIN * (end - start))
    loads = [begin for begin, _, _ in main.marks[LOADER] if first <= begin < start]
    if len(steps) < 2 and not loads:  # nothing shows that the time at its ends comes again
        aside = (last - first - activity.anything.within(first, start) - (end - start)) if steps else 0.0
        host = (launched, min(last, max(end, launched)))
        return Window(start, end, len(steps), host, skipped, aside if aside >= least else 0.0)
    first, last = (first, last) if steps else (min(loads), end)
    backlog = activity.anything.within(first, start)
    start = first + backlog if start - first >= max(least, 2 * backlog) else start
    return Window(start, last if last - end >= least else end, len(steps), (first, last), skipped)


def _steps(main: Thread, launches: Mapping[int, Launch]) -> list[tuple[float, float]]:
    """The profiler's steps, or else the times from one step of the optimizer to its next."""
    steps = sorted((start, end) for start, end, _ in main.marks[STEP])
    last = max((launch.start for launch in launches.values() if "Synchronize" not in launch.name), default=0.0)
    steps = [step for step in steps if step[0] <= last]  # the profiler opens one more as the loop ends
    updates = sorted(main.marks[OPTIMIZER])
    if steps or len(updates) < 3 or len({label.name for _, _, label in updates}) > 1:
        return steps
    ends = [end for _, end, _ in updates]
    return list(zip(ends, ends[1:]))


def _warm_up(steps: Sequence[tuple[float, float]]) -> int:
    lengths = [end - start for start, end in steps]
    return int(len(lengths) > 2 and lengths[0] > WARM_UP * max(median(lengths[1:]), *lengths[1:3]))
