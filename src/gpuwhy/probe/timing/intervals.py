"""The run, cut at step boundaries into intervals that grow with its age, so that the record stays small."""

from __future__ import annotations

import collections
import time
from typing import Any, Callable, Dict, List, Tuple

from .. import system
from ..gpu import Gpu, elapsed
from ..journal import Journal, clock

SINGLE_STEPS = 24  # so many steps get an interval each, which shows where start-up ends
SHORTEST = 0.1
GROWTH = 0.01  # an interval lasts this share of the run so far
MOST_SITES = 150
LONGEST_DRAIN = 30.0

Site = Tuple[int, str, int]  # stack, phase, model
SiteTimes = Dict[Site, List[float]]  # seconds, of which the GPU was idle, of which were late; CPU seconds


class Interval:
    def __init__(self, start: float) -> None:
        self.start = self.end = start
        self.steps = self.trained = self.replayed = self.samples = 0
        self.trained_seconds = self.longest = 0.0
        self.distorted = False  # its steps were delayed, or taken by several threads, and so tell nothing of step time
        self.memory: list[int] | None = None
        self.sites: SiteTimes = {}
        self.models: dict[int, int] = {}  # calls
        self.loaders: dict[int, list[float]] = {}  # batches, waiting, epochs, waiting between them, batches in training
        self.usage: dict[str, float | None] = {}
        self.event: Any = None  # completes when the GPU reaches the interval's end
        self.caught_up = True
        self._settled: tuple[int, dict[int, list[float]]] = (-1, {})  # a step, and `loaders` as it began

    def loader_row(self, number: int, step: int) -> list[float]:
        """To be added to, during this step."""
        if step != self._settled[0]:
            self._settled = step, {other: row[:] for other, row in self.loaders.items()}
        return self.loaders.get(number) or self.loaders.setdefault(number, [0, 0.0, 0, 0.0, 0])

    def leave_out(self, step: int) -> None:
        """The last step never ends. What the job then loads, or waits for its workers to leave, is no part of any."""
        if step == self._settled[0]:
            self.loaders = self._settled[1]


class Intervals:
    def __init__(self, journal: Journal, gpu: Gpu) -> None:
        self._journal, self._gpu = journal, gpu
        self.on_written: Callable[[Interval, float], None] = lambda interval, lag: None
        self.reset()

    def reset(self) -> None:
        self.current = Interval(clock())
        self.due = 0.0  # the first step after this moment starts a new interval
        self.age = self.mean_step = 0.0
        self._began = 0.0
        self._singles = SINGLE_STEPS
        self._closed: collections.deque[Interval] = collections.deque()
        self._later: collections.deque[Callable[[], bool]] = collections.deque()
        self._written: Interval | None = None
        self._latest: Any = None
        self._lag = 0.0
        self._usage: tuple[float, float, float | None] | None = None

    def restart(self) -> None:
        """Training has begun, with a start-up of its own."""
        self._singles, self.due = SINGLE_STEPS, 0.0

    @property
    def keeps_up(self) -> bool:
        """Whether the GPU has reached the start of the current interval."""
        return self._latest is None or bool(self._latest.query())

    def cut(self, now: float) -> Interval:
        """Call from the job's thread, as a step begins. Return the interval that ends, to be completed and closed."""
        interval, self.current = self.current, Interval(now)
        interval.end = now
        self._began = self._began or now
        self.age = now - self._began
        self.mean_step = (now - interval.start) / interval.steps if interval.steps else self.mean_step
        self._singles -= 1
        self.due = now if self._singles > 0 else now + max(SHORTEST, self.age * GROWTH)
        gpu = self._gpu
        if gpu.usable:
            try:
                gpu.update_stream()
                interval.caught_up = gpu.stream.query()
                interval.event = self._latest = gpu.record_event()
            except Exception as error:
                gpu.fail(error)
        usage = (time.thread_time(), time.process_time(), system.queued_seconds())
        for name, before, after in zip(("thread", "process", "queued"), self._usage or (), usage):
            interval.usage[name] = None if before is None or after is None else round(max(0.0, after - before), 6)
        self._usage = usage
        return interval

    def close(self, interval: Interval) -> None:
        self._closed.append(interval)

    def later(self, record: Callable[[], bool]) -> None:
        """Have `write` call this until it succeeds."""
        self._later.append(record)

    def write(self) -> None:
        """Record the intervals whose end the GPU has reached. The host may be many steps ahead of it."""
        gpu = self._gpu
        with gpu.lock:
            while self._later and gpu.usable and self._later[0]():
                self._later.popleft()
            while self._closed and not gpu.capturing:
                interval = self._closed[0]
                try:
                    if interval.event and gpu.usable and not interval.event.query():
                        return
                    self._lag = self._lag_at(interval) if gpu.usable else 0.0
                except Exception as error:
                    gpu.fail(error)
                self._written = self._closed.popleft()
                self._add(interval)

    def drain(self) -> None:
        deadline = clock() + LONGEST_DRAIN
        self.write()
        while (self._closed or (self._later and self._gpu.usable)) and not self._gpu.capturing and clock() < deadline:
            time.sleep(0.005)
            self.write()

    def _lag_at(self, interval: Interval) -> float:
        before = self._written
        previous = before and before.event
        if (
            interval.caught_up
            or not before
            or not previous
            or not interval.event
            or previous.event.device != interval.event.event.device
        ):
            return 0.0
        return max(0.0, self._lag + elapsed(previous, interval.event) - (interval.end - before.end))

    def _add(self, interval: Interval) -> None:
        sites = sorted(interval.sites.items(), key=lambda item: -item[1][0])
        rows = [[*site, *(round(value, 5) for value in times)] for site, times in sites[:MOST_SITES]]
        if sites[MOST_SITES:]:
            rows.append([0, "", 0, *(round(sum(column), 5) for column in zip(*(t for _, t in sites[MOST_SITES:])))])
        self._journal.add(
            "stretch",
            start=round(interval.start + self._journal.epoch, 6),
            seconds=round(interval.end - interval.start, 6),
            lag=round(self._lag, 6),
            on_gpu=interval.event is not None and not self._gpu.broken,
            steps=interval.steps,
            trained=interval.trained,
            replayed=interval.replayed,
            samples=interval.samples,
            longest=round(interval.longest, 6),
            held=interval.distorted,
            memory=interval.memory,
            usage=interval.usage,
            models=interval.models,
            loaders={number: [round(value, 6) for value in row] for number, row in interval.loaders.items()},
            sites=rows,
        )
        self.on_written(interval, self._lag)
