"""The steady run over time: when the GPU was busy, and what the CPU was doing when it was not."""

from __future__ import annotations

import collections
from typing import Iterator, Sequence

from gpuwhy.analyse.costs import Site, sites_of
from gpuwhy.analyse.frames import Stack
from gpuwhy.analyse.kinds import Kinds
from gpuwhy.analyse.process import Subject
from gpuwhy.analyse.steady import Steady
from gpuwhy.facts.job import Kind, StepTiming
from gpuwhy.record import events
from gpuwhy.report import BUSY, OTHER_PROCESSES, Column

MOST_COLUMNS = 100
SHORTEST = 0.25  # seconds; a shorter column holds too few samples
SMALLEST = 0.002  # of a column


class _SteadyKinds(Kinds):
    """A stack keeps the kind that it got first, from the whole run. One column's samples are too few to judge by."""

    known: dict[tuple[Stack, str], Kind]

    def of(self, stack: Stack, phase: str, line_seconds: float, line_cpu: float) -> Kind:
        if (stack, phase) not in self.known:
            self.known[stack, phase] = super().of(stack, phase, line_seconds, line_cpu)
        return self.known[stack, phase]


def timeline_of(subject: Subject) -> tuple[Column, ...]:
    """Samples say when each kind of work left the GPU idle. The report's own figures say how much there was in all."""
    job, steady, stacks = subject.job, subject.steady, subject.stacks
    if not job.timing:
        return ()
    kinds = _SteadyKinds(subject.process, stacks, subject.source.feeding, steady.on_gpu)
    kinds.known = {}
    sites_of(steady.intervals, stacks, kinds)
    parts = [Steady(group) for group in _grouped(steady) if any(interval.span for interval in group)]
    sites = [sites_of(part.intervals, stacks, kinds) for part in parts]
    totals: dict[str, float] = collections.defaultdict(float)
    for cost in job.costs:
        totals[cost.kind] += cost.idle * steady.steps
    idle = {kind: _shared_out(kind, total, parts, sites) for kind, total in totals.items()}
    began = subject.run.started
    return tuple(
        Column(
            part.windows[0][0] - began,
            part.windows[-1][1] - began,
            part.seconds,
            _shares({kind: seconds[index] / part.seconds for kind, seconds in idle.items()}, job.timing),
        )
        for index, part in enumerate(parts)
    )


def _grouped(steady: Steady) -> Iterator[tuple[events.Interval, ...]]:
    """A column ends when it is long enough, or at a gap that is large enough to be seen."""
    length = max(SHORTEST, steady.seconds / MOST_COLUMNS)
    group: list[events.Interval] = []
    for interval in steady.intervals:
        if group:
            gap = interval.start - group[-1].start - group[-1].seconds
            if gap > length or sum(one.span for one in group) >= length:
                yield tuple(group)
                group = []
        group.append(interval)
    yield tuple(group)


def _shared_out(kind: str, total: float, parts: Sequence[Steady], sites: Sequence[Sequence[Site]]) -> list[float]:
    """The idle seconds of one kind in each part. What the samples missed goes to where such work was seen."""

    def seconds(field: str) -> list[float]:
        return [
            part.steps * sum(getattr(site, field) for site in found if site.kind == kind)
            for part, found in zip(parts, sites)
        ]

    idle = seconds("idle")
    if sum(idle) >= total:
        return _scaled(idle, total)
    room = [max(0.0, spent - lost) for spent, lost in zip(seconds("seconds"), idle)]
    more = _scaled(room if sum(room) else [part.seconds for part in parts], total - sum(idle))
    return [lost + missed for lost, missed in zip(idle, more)]


def _scaled(values: list[float], total: float) -> list[float]:
    whole = sum(values)
    return [value * total / whole for value in values] if whole else values


def _shares(idle: dict[str, float], timing: StepTiming) -> dict[str, float]:
    whole = sum(idle.values())
    if whole > 1 or timing.busy is None:
        idle = dict(zip(idle, _scaled(list(idle.values()), 1.0)))
    elif timing.gpu:
        own = min(1.0, timing.busy * timing.step / timing.gpu)
        idle = {**idle, BUSY: (1 - whole) * own, OTHER_PROCESSES: (1 - whole) * (1 - own)}
    return {kind: share for kind, share in idle.items() if share >= SMALLEST}
