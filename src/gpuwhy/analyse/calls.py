"""The calls that copy or wait, from the steps that the probe traced."""

from __future__ import annotations

import collections
from dataclasses import replace
from statistics import median

from gpuwhy.analyse.frames import FETCHING, Stack, Stacks
from gpuwhy.analyse.kinds import Kinds
from gpuwhy.facts.job import Call
from gpuwhy.record import events
from gpuwhy.record.reader import Events


def calls_of(process: Events, stacks: Stacks, kinds: Kinds, trained_share: float) -> tuple[Call, ...]:
    """Counts are for a mean step: training steps and others are traced apart, and weighed by their shares."""
    traced = process.all(events.TracedStep)
    modes = collections.Counter(step.trained for step in traced)
    seen: dict[tuple[Call, bool], dict[int, list[float]]] = collections.defaultdict(dict)
    for index, step in enumerate(traced):
        for made in step.calls:
            rows = seen[_call(stacks[made.stack], made), step.trained]
            amounts = made.times, made.size, made.copying
            rows[index] = [before + more for before, more in zip(rows.get(index, [0, 0, 0]), amounts)]
    calls = []
    for (call, trained), rows in seen.items():
        weight = (
            (1.0 if len(modes) == 1 else trained_share if trained else 1 - trained_share) * len(rows) / modes[trained]
        )
        count, size, copying = (weight * median(column) for column in zip(*rows.values()))
        calls.append(replace(call, count=count, size=size, copy_seconds=copying))
    blocked = [stacks[number] for step in process.all(events.CalibrationStep) for number in step.blocked]
    hidden = {stack.location: stack for stack in blocked if stack.leaf and stack.leaf[:2] in kinds.blocked}
    calls += [Call("", "wait", location, None, inside=stack.library_call) for location, stack in hidden.items()]
    return tuple(calls)


def _call(stack: Stack, made: events.Calls) -> Call:
    return Call(
        made.name,
        made.kind,
        stack.location,
        None,
        blocking=made.blocking,
        pinned=made.pinned,
        inside=stack.library_call,
        in_loader=stack.passes(FETCHING, everywhere=True),
        code=stack.leaf.code if stack.leaf else "",
    )
