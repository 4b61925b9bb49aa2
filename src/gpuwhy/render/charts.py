"""The geometry of a page's charts. Places are percentages of a chart, so that it fits any width with no script."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any, Callable, Iterator, Mapping, Sequence

from gpuwhy.location import Location
from gpuwhy.render import plain
from gpuwhy.report import BUSY, OTHER_PROCESSES, Column, Picture, Plot
from gpuwhy.units import duration, number

LABELS = {BUSY: "GPU busy", OTHER_PROCESSES: "behind other processes", **plain.KINDS}
MOST_TICKS = 5
MOST_RANKS = 32
NEAR_FULL = 0.4  # of a GPU; with less in use, its size would flatten the curves
UNSEEN_GAP = 0.5  # percent of the timeline


@dataclass(frozen=True)
class Mark:
    at: float
    label: str
    width: float = 0.0


@dataclass(frozen=True)
class Band:
    kind: str
    share: float
    outline: str = ""  # the points of a CSS polygon


@dataclass(frozen=True)
class Timeline:
    startup: float
    bands: tuple[Band, ...]  # from the bottom up
    columns: tuple[Mark, ...]
    gaps: tuple[Mark, ...]
    ticks: tuple[Mark, ...]


@dataclass(frozen=True)
class Graph:
    title: str
    curves: tuple[tuple[str, str, float], ...]  # the label, the points of an SVG polyline, and the peak
    levels: tuple[Mark, ...]
    ticks: tuple[Mark, ...]
    startup: float  # its width
    capacity: float | None
    full_at: float | None


def figures(metrics: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The few numbers that head the page, each with what it is."""
    low, high = metrics.get("gpu_busy_range") or (None, None)
    forms: tuple[tuple[str, str, Callable[[Any], str]], ...] = (
        ("gpu_busy", "GPU busy", lambda share: f"{share:.0%}" if low is None else f"{low:.0%} to {high:.0%}"),
        ("step_ms", "a step", _from_milliseconds),
        ("tuned_step_ms", "a step when tuned", _from_milliseconds),
        ("samples_per_s", "samples a second", number),
        ("epoch_s", "an epoch", duration),
        ("steps", "steps", lambda count: f"{count:,}" if count else ""),
        ("startup_s", "of start-up", duration),
    )
    found = [(form(metrics[key]), label) for key, label, form in forms if metrics.get(key) is not None]
    return [(value, label) for value, label in found if value]


def _from_milliseconds(milliseconds: float) -> str:
    return duration(milliseconds / 1000)


def timeline(columns: Sequence[Column]) -> Timeline | None:
    if not columns or columns[-1].end <= columns[0].start:
        return None
    start, end = columns[0].start, columns[-1].end
    edges = [[_percent(time - start, end - start) for time in (one.start, one.end)] for one in columns]
    gaps = []
    for before, after, one, following in zip(edges, edges[1:], columns, columns[1:]):
        if after[0] - before[1] < UNSEEN_GAP:
            before[1] = after[0]
        else:
            gaps.append(Mark(before[1], duration(following.start - one.end), round(after[0] - before[1], 2)))
    marks = (Mark(left, _described(one), round(right - left, 2)) for one, (left, right) in zip(columns, edges))
    return Timeline(start, tuple(_bands(columns, edges)), tuple(marks), tuple(gaps), _time_ticks(start, end))


def _bands(columns: Sequence[Column], edges: Sequence[Sequence[float]]) -> Iterator[Band]:
    whole = sum(one.seconds for one in columns)
    means = {kind: sum(one.shares.get(kind, 0) * one.seconds for one in columns) / whole for kind in LABELS}
    floor = [0.0] * len(columns)
    for kind in sorted(filter(means.__getitem__, means), key=lambda kind: (kind != BUSY, -means[kind])):
        top = [below + one.shares.get(kind, 0.0) for below, one in zip(floor, columns)]
        points = [*_steps(edges, top), *reversed(_steps(edges, floor))]
        yield Band(kind, means[kind], ",".join(point for point, _ in itertools.groupby(points)))
        floor = top


def _steps(edges: Sequence[Sequence[float]], heights: Sequence[float]) -> list[str]:
    return [f"{x:g}% {100 - 100 * height:.1f}%" for pair, height in zip(edges, heights) for x in pair]


def _described(column: Column) -> str:
    shares = sorted(column.shares.items(), key=lambda item: -item[1])
    parts = [f"{LABELS.get(kind, kind)} {share:.0%}" for kind, share in shares if share >= 0.005]
    return f"At {duration(column.start)}: {', '.join(parts) or 'no samples'}"


def plots(picture: Picture) -> list[Graph]:
    """They share one axis of time, which starts with the command."""
    end = max((time for plot in picture.memory for curve in plot.curves for time, _ in curve.points), default=0.0)
    startup = picture.timeline[0].start if picture.timeline else 0.0
    return [_graph(plot, startup, end) for plot in picture.memory if end > 0]


def _graph(plot: Plot, startup: float, end: float) -> Graph:
    peaks = [max(used for _, used in curve.points) for curve in plot.curves]
    full = plot.capacity if plot.capacity and max(peaks) >= NEAR_FULL * plot.capacity else None
    top = 1.12 * max(*peaks, full or 0, 1 << 20)
    unit, name = (1 << 30, "GiB") if top >= 1 << 31 else (1 << 20, "MiB")
    levels = (Mark(_percent(value * unit, top), f"{value:,g} {name}") for value in _round_values(0, top / unit))
    outlines = [
        " ".join(f"{_percent(time, end):g},{100 - _percent(used, top):g}" for time, used in curve.points)
        for curve in plot.curves
    ]
    curves = tuple(zip((curve.label for curve in plot.curves), outlines, peaks))
    full_at = full and _percent(full, top)
    return Graph(plot.title, curves, tuple(levels), _time_ticks(0, end), _percent(startup, end), plot.capacity, full_at)


def series(values: Sequence[float]) -> str:
    """The outline of shares over time, as the points of a CSS polygon."""
    edges = [[_percent(at, len(values)), _percent(at + 1, len(values))] for at in range(len(values))]
    return ",".join(["0% 100%", *_steps(edges, [min(1.0, max(0.0, value)) for value in values]), "100% 100%"])


def ranks(found: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Of a large job, the slowest, those that did not finish, and those of which most is known."""

    def interest(rank: Mapping[str, Any]) -> tuple[bool, ...]:
        return (
            bool(rank.get("straggler")),
            rank["state"] in ("failed", "killed"),
            rank.get("idle_share") is not None,
            rank["state"] not in ("finished", "stopped"),
        )

    return sorted(sorted(found, key=interest, reverse=True)[:MOST_RANKS], key=lambda rank: rank["rank"])


def rank_shares(waits: float | None, idle: float | None) -> list[tuple[str, float]]:
    """A rank's bar, by the fill of each part. The rest is known only where both shares are."""
    rest = None if waits is None or idle is None else 1 - waits - idle
    shares = {BUSY: rest, "own": idle, OTHER_PROCESSES: waits}
    return [(fill, _percent(share, 1)) for fill, share in shares.items() if share and share > 0]


def place(location: Mapping[str, Any] | None) -> str:
    return str(Location(**location)) if location else ""


def _time_ticks(start: float, end: float) -> tuple[Mark, ...]:
    unit, name = (1, "s") if end - start < 180 else (60, "min") if end - start < 3 * 3600 else (3600, "h")
    values = _round_values(start / unit, end / unit)
    return tuple(Mark(_percent(value * unit - start, end - start), f"{value:,g} {name}") for value in values)


def _round_values(low: float, high: float) -> list[float]:
    scale = 10 ** math.floor(math.log10((high - low) / MOST_TICKS))
    step = next(scale * factor for factor in (1, 2, 5, 10) if (high - low) / (scale * factor) <= MOST_TICKS)
    return [round(count * step, 6) for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _percent(part: float, whole: float) -> float:
    return round(min(100.0, max(0.0, 100 * part / whole)), 2)
