"""What the host did throughout the window, and for how much of it the GPU was idle."""

from __future__ import annotations

import collections
import heapq
import re
from dataclasses import dataclass, replace
from typing import Iterable, Mapping, NamedTuple, Optional, Sequence, Tuple

from gpuwhy.analyse.kernels.trace.launches import Launch, Site
from gpuwhy.analyse.kernels.trace.stacks import NOWHERE, Place, Places, place_of
from gpuwhy.analyse.kernels.trace.window import Activity, Window
from gpuwhy.facts.job import Call, Cost, Kind
from gpuwhy.location import Location
from gpuwhy.parse.trace.events import Label
from gpuwhy.probe.names import LARGE_COPY

PAUSE = 1000  # microseconds between two calls; less is the work of launching the second
HANDED_OVER = "torch.utils.data.DataLoader"

_BLOCKING_COPY = re.compile(r"Memcpy(?!.*Async)")
_AS_CALLED = {"aten::item": "item", "aten::is_nonzero": "__bool__", "aten::index": "nonzero", None: "synchronize"}
_CallKey = Tuple[str, str, bool, Optional[Location]]


class Copy(NamedTuple):
    """Between the host and the GPU."""

    upload: bool
    pinned: bool
    size: int
    length: float


@dataclass(frozen=True)
class Host:
    costs: tuple[Cost, ...]
    calls: tuple[Call, ...]
    overhead: float  # the share of the window in which the GPU waited for start-up, a compiler or the profiler
    unseen: float  # the share in which the host waited for a GPU that ran nothing
    longest_pause: float  # the share in which it waited for one pause, other than for data


class Tally:
    """Shares the host's time out. It is given the calls and the waits for data in the order of time."""

    def __init__(self, window: Window, activity: Activity, places: Places, copies: Mapping[int, Copy]) -> None:
        self._window, self._kernels, self._places, self._copies = window, activity.kernels, places, copies
        self._totals: dict[tuple[Kind, Place], list[float]] = collections.defaultdict(lambda: [0.0, 0.0])
        self._calls: dict[_CallKey, Call] = {}
        self._waited_for: dict[int, int] = {}  # by correlation: the copy that a wait of the same operator ends
        self._blocking: set[int] = set()
        self._anything = activity.anything
        self._waits: dict[_CallKey, float] = collections.defaultdict(float)
        self._overhead = self._unseen = self._longest_pause = 0.0

    def host(self, launches: Sequence[Launch], loads: Sequence[tuple[float, float, Label]]) -> Host:
        assert self._window.host
        now, last = self._window.host
        final = len(launches)
        while final and "DeviceSynchronize" in launches[final - 1].name:  # the profiler's own, as it stops
            final -= 1
        first = loaded = now
        self._waited_for = {
            wait.correlation: copy.correlation
            for copy, wait in zip(launches, launches[1:])
            if copy.correlation in self._copies and "Synchronize" in wait.name
            if wait.site.operator and (copy.site, copy.instance) == (wait.site, wait.instance)
        }
        self._blocking = set(self._waited_for.values())
        calls = ((launch.start, launch.end, launch) for launch in launches[:final])
        items: Iterable[tuple[float, float, Launch | Label]] = heapq.merge(sorted(loads), calls, key=lambda one: one[0])
        for begin, until, item in items:
            if begin > last or until < first:
                continue
            start, end = max(begin, now), min(until, last)
            self._between(now, start, item.site.place if isinstance(item, Launch) else self._places.at(start))
            if isinstance(item, Launch):
                self._call(item, start, end, begin < loaded)
            else:
                self._load(start, end, item)
                loaded = end
            now = max(now, start, end)
        self._between(now, min(last, launches[final].start) if final < len(launches) else last, self._places.at(now))
        length = self._window.length
        shares = (time / length for time in (self._overhead, self._unseen, self._longest_pause))
        return Host(self._costs(), self._telling_calls(), *shares)

    def _idle(self, start: float, end: float) -> float:
        start, end = max(start, self._window.start), min(end, self._window.end)
        return max(0.0, end - start - self._kernels.within(start, end))

    def _add(self, kind: Kind, place: Place, start: float, end: float) -> None:
        if start < end:
            total = self._totals[kind, place]
            total[0] += end - start
            total[1] += self._idle(start, end)

    def _between(self, start: float, end: float, following: Place) -> None:
        if end - start < PAUSE:
            self._add("launching", following, start, end)
            return
        pause = 0.0
        for begin, until, place in self._places.between(start, end):
            if place.overhead:
                self._overhead += self._idle(begin, until)
            else:
                self._add("loading" if place.loading else "other", place, begin, until)
                pause += 0.0 if place.loading else self._idle(begin, until)
        self._longest_pause = max(self._longest_pause, pause)

    def _load(self, start: float, end: float, label: Label) -> None:
        for begin, until, place in self._places.between(start, end):
            place = place_of(label.stack) if label.stack else place
            if "MultiProcessing" in label.name:
                place = place._replace(inside=HANDED_OVER)
            self._add("loading", place, begin, until)

    def _call(self, launch: Launch, start: float, end: float, in_loader: bool) -> None:
        site, waits = launch.site, "Synchronize" in launch.name
        copy = self._copies.get(self._waited_for.get(launch.correlation, launch.correlation))
        if not copy and not waits:
            idle = self._idle(start, end) if end - start >= PAUSE else 0.0
            if idle >= PAUSE and "Graph" not in launch.name:  # it allocates memory, or loads a library
                self._overhead += idle
            else:
                self._add("launching", site.place, start, end)
            return
        blocks = waits or launch.correlation in self._blocking or bool(_BLOCKING_COPY.search(launch.name))
        stalls = blocks or (copy and not copy.upload and not copy.pinned)
        kind: Kind = "copying" if copy and copy.size >= LARGE_COPY else "waiting" if stalls else "launching"
        self._add(kind, site.place, start, end)
        if kind == "waiting" and end - start >= PAUSE:
            start, end = max(start, self._window.start), min(end, self._window.end)
            self._unseen += max(0.0, end - start - self._anything.within(start, end))
        if kind != "launching":
            key = self._count(site, copy, bool(stalls), in_loader, 0 if copy and waits else 1)
            self._waits[key] += launch.end - launch.start

    def _count(self, site: Site, copy: Copy | None, blocks: bool, in_loader: bool, count: int) -> _CallKey:
        name = _AS_CALLED.get(site.outermost) or (site.outermost or "").rpartition("::")[2][:100]
        name = "cpu" if name == "to" and copy and not copy.upload else name
        fresh = Call(
            name,
            "wait" if not copy else "upload" if copy.upload else "download",
            site.place.location,
            0.0,
            blocking=blocks,
            pinned=bool(copy and copy.pinned),
            inside=site.place.inside,
            in_loader=in_loader and copy is not None,
        )
        key = (name, fresh.kind, blocks, fresh.location)
        call, share = self._calls.get(key, fresh), count / (self._window.steps or 1)
        self._calls[key] = replace(
            call,
            count=(call.count or 0.0) + share,
            size=call.size + share * (copy.size if copy else 0),
            copy_seconds=call.copy_seconds + share * (copy.length / 1e6 if copy else 0),
        )
        return key

    def _telling_calls(self) -> tuple[Call, ...]:
        """One place here may be many lines, so a call that is frequent there must not hide the one that costs most."""
        costliest = {key[3]: self._calls[key] for key in sorted(self._calls, key=self._waits.__getitem__)}
        return tuple(
            call
            for call in self._calls.values()
            if call is costliest[call.location] or (call.count or 0) < (costliest[call.location].count or 0)
        )

    def _costs(self) -> tuple[Cost, ...]:
        """For one step, or as shares of a window that has no steps."""
        unit = 1e6 * self._window.steps or self._window.length
        lines: dict[tuple[Kind, Location | None], list[tuple[Place, float, float]]] = {}
        for (kind, place), (time, idle) in self._totals.items():
            lines.setdefault((kind, place.location), []).append((place, time / unit, idle / unit))
        costs = (_cost(kind, location, parts) for (kind, location), parts in lines.items())
        return tuple(sorted(costs, key=lambda cost: -cost.idle))


def _cost(kind: Kind, location: Location | None, parts: Sequence[tuple[Place, float, float]]) -> Cost:
    seconds = sum(time for _, time, _ in parts)
    alike: dict[Place, float] = collections.defaultdict(float)
    for place, time, _ in parts:
        alike[Place(inside=place.inside, activity=place.activity)] += time
    usual = next((place for place, time in alike.items() if time > seconds / 2), NOWHERE)
    in_model = sum(time for place, time, _ in parts if place.module) > seconds / 2
    idle = sum(idle for _, _, idle in parts)
    phase = "forward" if in_model else ""
    return Cost(kind, location, seconds, idle, inside=usual.inside, activity=usual.activity, phase=phase)
