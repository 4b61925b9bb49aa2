"""Sums the time in which a rank's GPU is idle for its own reasons, as opposed to waiting for other ranks.

The sums are made here so that a thousand ranks can be compared without reading each one's record.
"""

from __future__ import annotations

from typing import Any

from ..gpu import Gpu, elapsed
from ..stacks import Stacks, describe
from ..timing.intervals import Interval, Intervals
from ..timing.phases import BACKWARD, FORWARD
from ..timing.steps import Steps

WARM_UP = 5  # steps
FEWEST_FORWARDS, MOST_FORWARDS = 6, 64
MOST_CALLS = 16  # of the model in one step
_COLLECTIVES = ("torch.distributed", "torch.nn.parallel.distributed", "accelerate.utils.operations")
_SUMS = ("steps", "trained", "seconds", "idle", "aside")


class Totals:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._places: dict[int, tuple[bool, Any]] = {}
        self._lag = 0.0
        self._trains = False
        self._start_over()

    def _start_over(self) -> None:
        self._warming, self._longest = WARM_UP, 0.0
        self._sums: dict[Any, float] = {}  # by name, and the idle time by line
        self._pause: dict[Any, float] = {}  # those of the interval with the longest step, which may be a one-off

    def add(self, interval: Interval, lag: float) -> None:
        span, self._lag = max(0.0, interval.end - interval.start + lag - self._lag), lag
        if interval.trained and not self._trains:
            self._trains = True
            self._start_over()
        warming, self._warming = self._warming > 0, self._warming - interval.steps
        if warming or interval.distorted or not interval.steps:
            return
        sums = self._sums_of(interval, span)
        if interval.longest > self._longest:
            self._longest, self._pause, sums = interval.longest, sums, self._pause
        for key, value in sums.items():
            self._sums[key] = self._sums.get(key, 0.0) + value

    def _sums_of(self, interval: Interval, span: float) -> dict[Any, float]:
        on_gpu, seconds = interval.event is not None, interval.end - interval.start
        sampled = sum(amounts[0] for amounts in interval.sites.values())
        sums: dict[Any, float] = {}
        for (stack, phase, _), amounts in interval.sites.items():
            collective, line = self._place(stack)
            if sampled and not collective and phase != BACKWARD:  # those are where a rank waits for the others
                sums[line] = sums.get(line, 0.0) + amounts[on_gpu] * min(seconds, span) / sampled
        idle = sum(sums.values())
        untrained = max(0.0, 1 - interval.trained_seconds / seconds) if self._trains and seconds else 0.0
        return {**sums, **dict(zip(_SUMS, (interval.steps, interval.trained, span, idle, untrained * (span - idle))))}

    def _place(self, stack: int) -> tuple[bool, Any]:
        """Whether the stack ends in a call that meets the other ranks, and its innermost line of the user's."""
        if stack not in self._places:
            frames = self._stacks.frames(stack)
            own = next((frame for frame in frames if not (frame[0].installed or frame[0].plumbing)), None)
            self._places[stack] = bool(frames) and frames[0][0].module.startswith(_COLLECTIVES), own
        return self._places[stack]

    def figures(self) -> dict[str, Any]:
        sums = self._sums
        line = max((key for key in sums if isinstance(key, tuple) and sums[key]), key=sums.__getitem__, default=None)
        place = line and {key: value for key, value in describe(*line).items() if key in ("file", "line", "code")}
        return {**{name: round(sums.get(name, 0.0), 5) for name in _SUMS}, "line": place}


class ForwardTimer:
    """The GPU's time for a training step's forward pass. Ranks meet after it, so it shows a GPU that is slower."""

    def __init__(self, steps: Steps, intervals: Intervals, gpu: Gpu) -> None:
        self._steps, self._intervals, self._gpu = steps, intervals, gpu
        self._events: list[Any] = []
        self._seconds: list[float] = []

    def time_this_step(self) -> None:
        self._events, self._steps.listeners["forward"] = [], self._phase_changed

    def stop(self) -> None:
        self._steps.listeners.pop("forward", None)

    def _phase_changed(self, phase: str) -> None:
        events, gpu = self._events, self._gpu
        if not gpu.usable or len(events) > 2 * MOST_CALLS:
            return self.stop()
        try:
            if phase == FORWARD or len(events) % 2:
                events.append(gpu.record_event())
        except Exception as error:
            return gpu.fail(error)
        if phase == BACKWARD:
            self.stop()
            self._intervals.later(lambda: self._read(events))
        return None

    def _read(self, events: list[Any]) -> bool:
        try:
            if events and events[-1].query():
                self._seconds = [*self._seconds[1 - MOST_FORWARDS :], sum(map(elapsed, events[::2], events[1::2]))]
            elif events:
                return False
        except Exception as error:
            self._gpu.fail(error)
        return True

    def quartiles(self) -> list[float] | None:
        seconds = self._seconds
        if len(seconds) < FEWEST_FORWARDS:
            return None
        ordered = sorted(seconds)  # importing `statistics` would run a file of that name in the job's folder
        return [round(ordered[len(ordered) * quarter // 4], 6) for quarter in (1, 2, 3)]
