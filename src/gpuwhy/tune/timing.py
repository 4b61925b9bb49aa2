"""A launch's step time, and the gain between two settings with its interval."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass
from statistics import fmean, geometric_mean, median, variance
from typing import Callable, Sequence

from gpuwhy.facts.job import Job
from gpuwhy.record.reader import Events

FEWEST_MARKS = 10
WARM_UP = 4  # steps
BLOCKS = 4
LEAST_NOISE = 0.005
SURE_GAIN = 1.02  # that the whole interval must exceed
WORTH_HAVING = 1.05
LARGE_GAIN = 1.2
_STUDENT = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)  # for 95%, from one degree of freedom up


@dataclass(frozen=True)
class Timing:
    step: float  # from one training step to the next, with its share of whatever lies between epochs
    noise: float  # the relative error of that, judging by this launch alone
    steps: int
    seconds: float  # from the first step to the last
    first: float  # the time of day of the first step
    whole_epochs: bool  # whether `step` covers their ends
    ended: bool  # the job had no more steps


def timing_of(process: Events, job: Job, whole_epochs: bool) -> Timing | None:
    event = process.last("stopwatch")
    marks, starts = event.get("marks", ()), event.get("epochs", ())
    if len(marks) < FEWEST_MARKS:
        return None
    lengths = _lengths(process, marks, {start - 1 for start in starts})
    inner = [length for index, length in enumerate(lengths, 1) if index not in starts]
    workers = max((loader.workers for loader in job.loaders if loader.batches), default=0) or 1
    epoch = starts[-1] - starts[-2] if len(starts) > 1 and whole_epochs else 0
    epochs = (len(lengths) - WARM_UP + 1) // epoch if epoch else 0
    settled = _last(inner or lengths, workers, 0.75)
    # The first epoch's end may hold what happens only once, such as the start of the validation's workers.
    step = fmean(lengths[-max(1, epochs - 1) * epoch :]) if epochs else fmean(settled) + _restarts(process)
    size = max(1, len(settled) // BLOCKS // workers) * workers
    blocks = [math.log(fmean(settled[end - size : end])) for end in range(len(settled), size - 1, -size)]
    noise = math.sqrt(variance(blocks) / len(blocks)) if len(blocks) > 1 else 0.0
    step, seconds = max(step, _supply(job)), marks[-1] - marks[0]
    return Timing(step, noise, len(marks), seconds, marks[0], bool(epochs), event["ended"])


def _last(lengths: Sequence[float], workers: int, share: float) -> Sequence[float]:
    """Workers deliver in turns, so take whole rounds."""
    count = max(1, min(int(share * len(lengths)), len(lengths) - WARM_UP))
    return lengths[-(count - count % workers or count) :]


def _lengths(process: Events, marks: Sequence[float], spared: set[int]) -> list[float]:
    """As the GPU saw them, however far the host ran ahead. A step that the probe held counts as a usual one."""
    intervals = process.all("stretch")
    ends = [interval["start"] + interval["seconds"] for interval in intervals]

    def lag(moment: float) -> float:
        index = bisect.bisect_left(ends, moment)
        if not 0 < index < len(ends):
            return float(intervals[-1]["lag"]) if index else 0.0
        share = (moment - ends[index - 1]) / (ends[index] - ends[index - 1])
        return float(intervals[index - 1]["lag"] * (1 - share) + intervals[index]["lag"] * share)

    moments = [mark + lag(mark) for mark in marks]
    lengths = [max(1e-6, later - earlier) for earlier, later in zip(moments, moments[1:])]
    usual = median(lengths)
    for interval, end in zip(intervals, ends):
        if interval["held"]:
            touched = range(max(0, bisect.bisect_left(marks, interval["start"]) - 1), bisect.bisect_left(marks, end))
            for index in set(touched) - spared - {len(lengths)}:
                lengths[index] = min(lengths[index], usual)
    return lengths


def _supply(job: Job) -> float:
    """Batches that were made ahead during start-up flatter a short run. In a long one the workers set the pace."""
    pools = [loader for loader in job.loaders if loader.workers and (loader.trains or not job.trains)]
    return max(((loader.batch_seconds or 0) * min(1, loader.batches) / loader.workers for loader in pools), default=0.0)


def _restarts(process: Events) -> float:
    """A step's share of starting the workers again, where the epochs are too long to be seen whole."""
    seconds, most, steps = 0.0, (0, 0), None
    for loader in process.all("loader"):
        rows = [interval["loaders"].get(str(loader["id"])) for interval in process.all("stretch")]
        batches, epochs, waited, trained = (sum(row[column] for row in rows if row) for column in (0, 2, 3, 4))
        if (trained, batches) > most:  # an epoch is as long as the loader that feeds the steps
            most, steps = (trained, batches), loader["length"]
        if loader["workers"] and not loader["persistent"] and epochs:
            seconds = max(seconds, waited / epochs)
    return seconds / steps if steps else 0.0


@dataclass(frozen=True)
class Gain:
    ratio: float
    low: float
    high: float

    @property
    def is_real(self) -> bool:
        return self.low > SURE_GAIN and self.ratio >= WORTH_HAVING

    @property
    def is_doubtful(self) -> bool:
        """It looks large, but the launches disagree too much to be sure."""
        return not self.is_real and self.ratio >= LARGE_GAIN

    def __str__(self) -> str:
        return f"{times(self.low)} to {times(self.high)}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 9.995 else f"{ratio:.1f}x"


@dataclass(frozen=True)
class Sample:
    step: float
    noise: float
    fresh: bool  # it had no say in choosing what to compare, so its luck is not in the result


def gain_between(before: Sequence[Sample], after: Sequence[Sample]) -> Gain | None:
    """Student's interval. Every launch tells of the noise, and only fresh ones of the level.

    A slow machine multiplies step times, and a busy one adds to them, which is much more of a fast step. So the lower
    end comes from the times or from their logarithms, whichever describes the launches better.
    """
    sides = (before, after)
    fresh = [[sample.step for sample in side if sample.fresh] for side in sides]
    freedom = len(before) + len(after) - 2
    if not all(fresh) or freedom < 1:
        return None
    reach = _STUDENT[min(freedom, len(_STUDENT)) - 1] * math.sqrt(sum(1 / len(side) for side in fresh))

    def noise(scale: Callable[[float], float]) -> float:
        values = [[scale(sample.step) for sample in side] for side in sides]
        between = sum((value - fmean(side)) ** 2 for side in values for value in side) / freedom
        off = [scale(one.step * (1 + max(one.noise, LEAST_NOISE))) - scale(one.step) for one in (*before, *after)]
        return math.sqrt(max(between, fmean(error**2 for error in off)))

    slow, fast = map(geometric_mean, fresh)
    factor = math.exp(reach * noise(math.log))
    return Gain(slow / fast, slow / min(fast * factor, fast + reach * noise(float)), slow / fast * factor)
