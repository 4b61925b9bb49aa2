"""From single calls of operators to the work of a mean step."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable

from gpuwhy.facts.kernels import GpuWork, Operator


def work_of(calls: Iterable[Operator], steps: float = 1) -> GpuWork:
    """Calls that differ only in their quantities are added up."""
    alike: dict[Operator, list[Operator]] = {}
    for call in calls:
        alike.setdefault(replace(call, calls=0, seconds=None, flops=None, moved=None, kernel=None), []).append(call)
    merged = (
        replace(
            max(group, key=lambda one: one.seconds or 0.0),
            calls=sum(one.calls for one in group) / steps,
            seconds=_mean([one.seconds for one in group], steps),
            flops=_mean([one.flops for one in group], steps),
            moved=_mean([one.moved for one in group], steps),
        )
        for group in alike.values()
    )
    return GpuWork(tuple(sorted(merged, key=lambda one: (-(one.seconds or 0.0), -(one.flops or 0.0)))))


def _mean(values: list[float | None], steps: float) -> float | None:
    return None if None in values else sum(filter(None, values)) / steps
