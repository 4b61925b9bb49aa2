"""The host's calls of CUDA, each with the operator and the line that made it."""

from __future__ import annotations

import functools
from typing import Hashable, Iterator, NamedTuple

from gpuwhy.analyse.kernels.kinds import kind_of
from gpuwhy.analyse.kernels.trace.arguments import flops_in
from gpuwhy.analyse.kernels.trace.intervals import Intervals
from gpuwhy.analyse.kernels.trace.stacks import NOWHERE, Place, Places, place_of
from gpuwhy.parse.trace.events import CALL, OPTIMIZER, Label, Thread, Trace

_ENGINE = "autograd::engine::evaluate_function"


class Site(NamedTuple):
    """What the calls from one operator at one place share."""

    place: Place = NOWHERE
    operator: Label | None = None
    outermost: str | None = None  # the operator that Python called
    backward: bool = False
    recomputed: bool = False
    optimizer: bool = False
    of_gradients: bool = False  # in the hook that DistributedDataParallel sets on each parameter


class Launch(NamedTuple):
    """Any call: of a kernel, a copy or a wait."""

    start: float
    end: float
    name: str
    correlation: int
    site: Site
    instance: float  # the start of its operator, which tells one call of that from the next


class _Open(NamedTuple):
    """An operator that is running."""

    end: float
    operator: Label | None = None
    instance: float = 0.0
    outermost: str | None = None
    stack: str = ""
    node: str | None = None  # of the backward pass
    number: int = 0
    forward: Place | None = None
    again: bool = False  # in a checkpoint's own backward, which runs its forward first


class Launches:
    def __init__(self, trace: Trace, main: Hashable) -> None:
        self._labels, self._main = trace.labels, main
        self._forwards: dict[Hashable, dict[int, Place]] = {main: {}}
        self._sites: dict[Site, Site] = {}
        self.places = Places(trace.threads[main].functions, trace.labels)
        self.has_backward = False
        order = sorted(trace.threads, key=lambda key: key != main)  # a forward pass is read before its backward
        self.all: list[Launch] = []
        for key in order:
            own = list(self._of(key, trace.threads[key])) if trace.threads[key].operators else []
            if key == main or any("Launch" in one.name or "Memcpy" in one.name for one in own):  # not a watchdog's
                self.all += own
        self.all.sort(key=lambda launch: launch.start)

    def _of(self, key: Hashable, thread: Thread) -> Iterator[Launch]:
        labels, forwards = self._labels, self._forwards.setdefault(key, {})
        places = self.places if key == self._main else Places(thread.functions, labels)
        optimizing = Intervals()
        for start, end, _ in sorted(thread.marks[OPTIMIZER]):
            optimizing.add(start, end)
        stack = [_Open(float("inf"))]
        for start, negated, _, index, number in thread.operators:
            end, label = start - negated, labels[index]
            while stack[-1].end <= start and stack[-1].end < end:
                stack.pop()
            outer = stack[-1]
            if label.category == CALL:
                site = self._site(
                    outer, place_of(outer.stack) if outer.stack else places.at(start), start in optimizing
                )
                yield Launch(start, end, label.name, number, site, outer.instance)
            elif number < 0 or label.name.startswith(_ENGINE):
                stack.append(self._node(outer, min(end, outer.end), label.name, -number, forwards))
            else:
                if number:  # of the operators that share a number, the last one makes the node
                    forwards[number] = place_of(label.stack) if label.stack else places.at(start)
                stack.append(_operator(outer, start, min(end, outer.end), label))

    def _node(self, outer: _Open, end: float, name: str, number: int, own: dict[int, Place]) -> _Open:
        self.has_backward = True
        if outer.node and number == outer.number:
            return outer._replace(end=end)
        forward = (own if outer.node else self._forwards[self._main]).get(number)
        return _Open(end, node=name, number=number, forward=forward or outer.forward, again="Checkpoint" in name)

    def _site(self, outer: _Open, place: Place, optimizer: bool) -> Site:
        recomputed = outer.again or (outer.node is not None and place.checkpointing and place.module is not None)
        if outer.forward and not (recomputed and place.module):
            place = outer.forward
        elif outer.forward and not place.location:
            place = place._replace(location=outer.forward.location)
        of_gradients = outer.node is not None and outer.node.endswith("AccumulateGrad")
        site = Site(place, outer.operator, outer.outermost, bool(outer.node), recomputed, optimizer, of_gradients)
        return self._sites.setdefault(site, site)


def _operator(outer: _Open, start: float, end: float, label: Label) -> _Open:
    is_part = outer.operator is not None and _is_part(outer.operator, label)
    return _Open(
        end,
        outer.operator if is_part else label,
        outer.instance if is_part else start,
        outer.outermost or label.name,
        label.stack or outer.stack,
        *outer[5:],
    )


@functools.lru_cache(maxsize=1 << 14)
def _is_part(outer: Label, inner: Label) -> bool:
    """A library's own operator, such as cudnn_convolution, is counted as the one around it, whose FLOPs are known."""
    kind = kind_of(outer.name)
    if outer.name.startswith("nccl:"):
        return kind_of(inner.name) == kind
    if kind not in ("convolution", "attention") or kind != kind_of(inner.name):
        return False
    return outer.name in ("aten::convolution", "aten::convolution_backward") or (
        bool(flops_in(outer)) and not flops_in(inner)
    )
