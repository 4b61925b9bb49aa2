"""How much faster one run is than another, and how much of that may be chance."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import fmean, stdev

from gpuwhy.analyse.process import Subject
from gpuwhy.analyse.steady import steady_part
from gpuwhy.facts.job import StepTiming

BLOCKS = 8  # parts of a run, whose speeds show how steady it was
ERRORS = 2.5  # standard errors
BETWEEN_RUNS = 0.05  # what no single run can show of the noise
OTHER_BATCH = 0.05


@dataclass(frozen=True)
class Speeds:
    a: StepTiming
    b: StepTiming
    scale: float  # B's steps do this many times less work than A's
    noise: float  # in the logarithm of the ratio

    @property
    def speedup(self) -> float:
        return self.a.step / (self.b.step * self.scale)

    @property
    def significant(self) -> bool:
        return abs(math.log(self.speedup)) > self.noise


def speeds_of(a: Subject, b: Subject) -> Speeds | None:
    """Steps that take other numbers of samples are compared by the sample."""
    if not a.job.timing or not b.job.timing:
        return None
    first, second = samples_a_step(a), samples_a_step(b)
    scale = first / second if first and second else _ranks(a) / _ranks(b)
    noise = BETWEEN_RUNS + ERRORS * math.hypot(_error(a), _error(b))
    return Speeds(a.job.timing, b.job.timing, scale if abs(scale - 1) > OTHER_BATCH else 1.0, noise)


def samples_a_step(subject: Subject) -> float | None:
    """Of all its ranks together."""
    timing = subject.job.timing
    return timing.samples * _ranks(subject) if timing and timing.samples else None


def _ranks(subject: Subject) -> int:
    return subject.facts.group.world if subject.facts.group else subject.job.processes


def _error(subject: Subject) -> float:
    """The standard error of the mean step, as a share of it."""
    steady = steady_part(subject.process)
    blocks: dict[int, tuple[float, int]] = {}
    done, whole = 0, steady.steps
    for interval in steady.intervals:
        block = BLOCKS * done // whole
        seconds, steps = blocks.get(block, (0.0, 0))
        blocks[block], done = (seconds + interval["span"], steps + interval["steps"]), done + interval["steps"]
    means = [seconds / steps for seconds, steps in blocks.values()]
    return stdev(means) / fmean(means) / math.sqrt(len(means)) if len(means) > 1 else BETWEEN_RUNS
