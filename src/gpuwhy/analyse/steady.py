"""Separates the steady part of a run from its start-up, and from what happened only once."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from statistics import median
from typing import Iterator

from gpuwhy.record.reader import Event, Events

WARM = 1.5  # a first step that takes this many usual ones is still warming up
BEHIND = 0.1  # of an interval: a lag of the GPU's that matters to its length
IMPORTING = 0.25  # of an interval
MIN_ON_GPU = 6  # steps
MOST_WARM_UP = 0.3  # of the steps
# A pause is a one-off when it dwarfs the usual step and every other pause, and matters to the whole.
PAUSE_STEPS, PAUSE_RIVAL, PAUSE_SHARE = 8.0, 3.0, 0.04


@dataclass(frozen=True)
class Steady:
    intervals: tuple[Event, ...]  # each with "span": its length as the GPU saw it
    pause: Event | None = None
    imports: float = 0.0  # seconds left out, in which a library imported something on its first use

    def total(self, field: str) -> float:
        return float(sum(interval[field] for interval in self.intervals))

    def usage(self, name: str) -> float:
        return float(sum(interval["usage"].get(name) or 0.0 for interval in self.intervals))

    @property
    def steps(self) -> int:
        return int(self.total("steps"))

    @property
    def windows(self) -> list[tuple[float, float]]:
        """The times of day that it covers, as the GPU saw them."""
        windows: list[tuple[float, float]] = []
        for interval in self.intervals:
            end = interval["start"] + interval["seconds"] + interval["lag"]
            start = end - interval["span"]
            if windows and start - windows[-1][1] < 0.002:
                start = windows.pop()[0]
            windows.append((start, end))
        return windows


def steady_part(process: Events) -> Steady:
    intervals = list(_measured(process.all("stretch")))
    first = next((index for index, interval in enumerate(intervals) if interval["trained"]), 0)
    intervals = _after_warm_up(_once_replayed(_on_one_device(intervals[first:]))[1:])
    once, importing = {str(number) for number in started_once(process)}, _importing(process)
    intervals = [interval for interval in intervals if not _starts_workers(process, interval, once)]
    late = [interval for interval in intervals if _imports(interval, importing)]
    intervals = [interval for interval in intervals if not _imports(interval, importing)]
    pause = _one_off(intervals)
    return Steady(
        tuple(interval for interval in intervals if interval is not pause), pause, sum(one["span"] for one in late)
    )


def _measured(recorded: list[Event]) -> Iterator[Event]:
    """The GPU's lag is read late at the job's end and before a held step, when it may have caught up meanwhile."""
    lag = 0.0
    for interval, following in zip(recorded, [*recorded[1:], None]):
        behind = lag > BEHIND * interval["seconds"]
        unknown = behind and (following is None or (following["held"] and not interval["lag"]))
        span, lag = max(0.0, interval["seconds"] + interval["lag"] - lag), interval["lag"]
        if interval["steps"] and not interval["held"] and not unknown:
            yield {**interval, "span": span}


def _on_one_device(intervals: list[Event]) -> list[Event]:
    """A job may try its model on the CPU before it moves it."""
    on_gpu = [interval for interval in intervals if interval["on_gpu"]]
    return on_gpu if sum(interval["steps"] for interval in on_gpu) >= MIN_ON_GPU else intervals


def _once_replayed(intervals: list[Event]) -> list[Event]:
    """A job that goes on to replay CUDA graphs has only warmed up before."""
    first = next((index for index, interval in enumerate(intervals) if interval.get("replayed")), 0)
    replayed = sum(interval.get("replayed", 0) for interval in intervals)
    return intervals[first:] if replayed > sum(interval["steps"] for interval in intervals[:first]) else intervals


def _usual_step(intervals: list[Event]) -> float:
    return float(median(interval["span"] / interval["steps"] for interval in intervals))


def _waits(interval: Event, column: int = 1) -> float:
    return float(sum(row[column] for row in interval["loaders"].values()))


def _after_warm_up(intervals: list[Event]) -> list[Event]:
    """Compilation and cuDNN's search can take several steps. A wait for data is no warming up."""
    if len(intervals) < 4:
        return intervals
    alike = [interval for interval in intervals if interval["trained"] == interval["steps"]] or intervals
    steps, usual = sum(interval["steps"] for interval in alike), _usual_step(alike[len(alike) // 2 :])
    for index, interval in enumerate(intervals):
        if (
            interval["steps"] > 1
            or index >= MOST_WARM_UP * steps
            or interval["span"] - _waits(interval) <= WARM * usual
        ):
            return intervals[index:]
    return intervals


def started_once(process: Events) -> set[int]:
    """The loaders whose workers persist: by torch's option, or because one iterator is kept, as Ultralytics does."""
    starts = Counter(pool["loader"] for pool in process.all("crew"))
    ended = {epoch["loader"] for epoch in process.all("epoch")}
    return {
        loader["id"]
        for loader in process.all("loader")
        if loader["persistent"] or (starts[loader["id"]] == 1 and loader["id"] not in ended)
    }


def _starts_workers(process: Events, interval: Event, once: set[str]) -> bool:
    """Whether this interval is mostly the one start of workers that then persist."""
    for number, row in interval["loaders"].items():
        if number in once and row[3] > interval["span"] / 2:
            fed = (one["start"] for one in process.all("stretch") if one["loaders"].get(number, [0])[0])
            return bool(interval["start"] <= next(fed, interval["start"]))
    return False


def _importing(process: Events) -> set[int]:
    """The stacks that are inside the import of an installed module, other than one that runs the whole job."""
    stacks = {stack["id"]: set(stack["frames"]) for stack in process.all("stack")}
    modules = {one["id"] for one in process.all("frame") if one["function"] == "<module>" and one["installed"]}
    modules -= {one["id"] for one in process.all("frame") if one["module"] == "__main__"}
    running = {frame for model in process.all("model") for frame in stacks.get(model["stack"], ())}
    return set() if modules & running else {number for number, frames in stacks.items() if frames & modules}


def _imports(interval: Event, importing: set[int]) -> bool:
    seconds = sum(row[3] for row in interval["sites"] if row[0] in importing)
    return bool(seconds > IMPORTING * sum(row[3] for row in interval["sites"]))


def _one_off(intervals: list[Event]) -> Event | None:
    if len(intervals) < 4:
        return None
    longest, rival = sorted(intervals, key=lambda interval: -interval["longest"])[:2]
    seconds, whole = longest["longest"], sum(interval["span"] for interval in intervals)
    dwarfs = seconds > max(PAUSE_STEPS * _usual_step(intervals), PAUSE_RIVAL * rival["longest"], PAUSE_SHARE * whole)
    # An epoch's end comes again. A host that ran ahead waits for the GPU, which is no pause.
    comes_again = _waits(longest, 3) > seconds / 2
    return longest if dwarfs and not comes_again and longest["span"] > seconds / 2 else None
