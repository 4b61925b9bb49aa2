"""From samples to the time, and the GPU's idle time, that one step spends on each of the user's lines."""

from __future__ import annotations

import collections
from dataclasses import dataclass
from typing import Iterable, Sequence

from gpuwhy.analyse.frames import Stack, Stacks
from gpuwhy.analyse.kinds import Kinds, activity_of
from gpuwhy.facts.job import Call, Cost, Kind
from gpuwhy.record import events

FEW_SAMPLES = 0.04  # seconds
UNEXPLAINED = 0.5  # of the idle time; from here on the samples are not believed on any line
NOTABLE_PART = 0.1  # of a line's time


@dataclass
class Site:
    """One stack in one phase. Times are for one step."""

    stack: Stack
    phase: str = ""
    model: int = 0
    seconds: float = 0.0
    idle: float = 0.0
    late: float = 0.0  # the part of `idle` that was inferred, because the job held the GIL
    cpu: float = 0.0
    kind: Kind = "other"

    def scale(self, factor: float) -> None:
        self.seconds, self.idle, self.late, self.cpu = (
            v * factor for v in (self.seconds, self.idle, self.late, self.cpu)
        )


def sites_of(intervals: Sequence[events.Interval], stacks: Stacks, kinds: Kinds) -> list[Site]:
    """Samples say how the time is divided. The timers say how much there is, in loaders and outside them."""
    found: dict[tuple[int, str, int], Site] = {}
    for interval in intervals:
        for number, phase, model, seconds, idle, late, cpu in interval.sites:
            site = found.setdefault((number, phase, model), Site(stacks[number], phase, model))
            site.seconds, site.idle, site.late, site.cpu = (
                site.seconds + seconds,
                site.idle + idle,
                site.late + late,
                site.cpu + cpu,
            )
    sites = list(found.values())
    if sum(site.seconds for site in sites if site.phase != "loading") < FEW_SAMPLES and kinds.model_calls:
        sites = _all_in_the_model(sites, kinds)
    steps = sum(interval.steps for interval in intervals)
    waited = sum(use.wait for interval in intervals for use in interval.loaders.values()) / steps
    whole = sum(interval.seconds for interval in intervals) / steps
    for in_loader, seconds in ((True, waited), (False, max(0.0, whole - waited))):
        part = [site for site in sites if (site.phase == "loading") == in_loader]
        sampled = sum(site.seconds for site in part)
        for site in part:
            site.scale(seconds / sampled if sampled else 0.0)
    by_line: dict[object, tuple[float, float]] = {}
    for site in sites:
        seconds, cpu = by_line.get(site.stack.leaf, (0.0, 0.0))
        by_line[site.stack.leaf] = seconds + site.seconds, cpu + site.cpu
    for site in sites:
        site.kind = kinds.of(site.stack, site.phase, *by_line[site.stack.leaf])
    return sites


def _all_in_the_model(sites: list[Site], kinds: Kinds) -> list[Site]:
    """Charge the time to the model's call, since a handful of samples would blame whichever line they met."""
    few = [site for site in sites if site.phase != "loading"]
    idle = (
        sum(site.idle for site in few) / sum(site.seconds for site in few) if sum(site.seconds for site in few) else 1.0
    )
    whole = Site(kinds.model_calls[-1], "backward", seconds=1.0, idle=1.0 if kinds.calibrated else idle, cpu=1.0)
    return [whole, *(site for site in sites if site.phase == "loading")]


def count_copies_as_idle(sites: list[Site], calls: Iterable[Call]) -> None:
    """Add the time of copies to the idle time: a stream that is copying seems busy, though no kernel runs."""
    for call in calls:
        there = [site for site in sites if site.kind == "copying" and site.stack.location == call.location]
        missing = call.copy_seconds - sum(site.idle for site in there) * call.blocking
        if missing > 0 and not there and call.location:
            there = [Site(Stack.at(call.location), kind="copying")]
            sites += there
        if missing > 0 and there:
            there[0].idle += missing


def settle(sites: Sequence[Site], idle: float) -> None:
    """Make the lines' idle time add up to the measured whole. The error goes first to where samples are least sure."""

    def doubt(site: Site) -> float:
        return site.idle if site.kind in ("launching", "waiting", "debugging") else min(site.late, site.idle)

    def room(site: Site) -> float:
        return max(0.0, site.seconds - site.idle) * (site.kind in ("launching", "waiting"))

    excess = sum(site.idle for site in sites) - idle
    weights = [doubt(site) if excess > 0 else room(site) for site in sites]
    share = min(1.0, abs(excess) / sum(weights)) if sum(weights) else 0.0
    for site, weight in zip(sites, weights):
        site.idle += weight * share * (-1 if excess > 0 else 1)
    # Windows holds launches back, and they read as busy until they are sent, also on a line that launches nothing.
    missing, spare = idle - sum(site.idle for site in sites), [max(0.0, site.seconds - site.idle) for site in sites]
    if missing > UNEXPLAINED * idle and any(spare):
        share = min(1.0, missing / sum(spare))
        for site, seconds in zip(sites, spare):
            site.idle += seconds * share
    total = sum(site.idle for site in sites)
    for site in sites if total > idle else ():
        site.idle *= idle / total


def costs_of(sites: Iterable[Site]) -> tuple[Cost, ...]:
    groups = collections.defaultdict(list)
    for site in sites:
        groups[site.kind, site.stack.location].append(site)
    costs = []
    for (kind, location), group in groups.items():
        calls: dict[str | None, float] = collections.defaultdict(float)
        activities: dict[object, float] = collections.defaultdict(float)
        for site in group:
            calls[site.stack.library_call] += site.seconds
            activities[activity_of(site.stack)] += site.seconds
        primary = max(group, key=lambda site: (activities[activity_of(site.stack)], site.seconds))
        costs.append(
            Cost(
                kind,
                location,
                seconds=sum(site.seconds for site in group),
                idle=sum(site.idle for site in group),
                cpu=sum(site.cpu for site in group),
                inside=max(calls, key=lambda call: calls[call]),
                caller=primary.stack.caller,
                activity=activity_of(primary.stack),
                phase=primary.phase,
                parts=_parts(calls),
            )
        )
    return tuple(sorted(costs, key=lambda cost: (-cost.idle, -cost.seconds)))


def _parts(calls: dict[str | None, float]) -> tuple[tuple[str, float], ...]:
    whole = sum(calls.values())
    shares = [(call, seconds / whole) for call, seconds in calls.items() if call and seconds > NOTABLE_PART * whole]
    return tuple(sorted(shares, key=lambda share: -share[1]))
