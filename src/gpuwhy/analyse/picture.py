"""For the page of a run: its memory over time, and the user's files as far as they are those that it ran."""

from __future__ import annotations

import os
import stat
import tokenize
from typing import Iterable, Iterator

from gpuwhy.analyse import gpu_readings
from gpuwhy.analyse.frames import frame_of
from gpuwhy.analyse.process import Subject
from gpuwhy.location import Location
from gpuwhy.probe.names import QUOTED
from gpuwhy.probe.secrets import could_be
from gpuwhy.record import events
from gpuwhy.report import Curve, Plot, Source

MOST_POINTS = 200
LARGEST_FILE = 2 << 20


def plots_of(subject: Subject) -> tuple[Plot, ...]:
    return tuple(plot for plot in (_gpu_memory(subject), _ram(subject)) if plot.curves)


def _gpu_memory(subject: Subject) -> Plot:
    gpu, contents = next(iter(subject.job.gpus), None), subject.job.memory.contents
    readings = gpu_readings.readings_of(gpu, subject.record.supervisor) if gpu else []
    rows = [(one.end, one.memory) for one in subject.process.all(events.Interval) if one.memory]
    series = {
        "Reserved by PyTorch": [(time, row.reserved) for time, row in rows],
        "Tensors kept between steps": [(time, row.allocated) for time, row in rows],
        "The GPU, with all processes": [(one.time, one.memory) for one in readings if one.memory],
    }
    return Plot(
        "GPU memory", _curves(subject, series), contents.total if contents else gpu.memory_bytes if gpu else None
    )


def _ram(subject: Subject) -> Plot:
    supervisor = subject.record.supervisor
    used, ram = [(load.time, load.ram) for load in supervisor.all(events.Load) if load.ram], supervisor.last(events.Ram)
    return Plot("RAM", _curves(subject, {"The job and its workers": used}), ram.limit if ram else None)


def _curves(subject: Subject, series: dict[str, list[tuple[float, int]]]) -> tuple[Curve, ...]:
    return tuple(
        Curve(label, tuple((time - subject.run.started, used) for time, used in _peaks(points)))
        for label, points in series.items()
        if len(points) > 1
    )


def _peaks(points: list[tuple[float, int]]) -> Iterator[tuple[float, int]]:
    """Fewer points, among them the highest."""
    stride = -(-len(points) // MOST_POINTS)
    return (max(points[at : at + stride], key=lambda point: point[1]) for at in range(0, len(points), stride))


def sources_of(subject: Subject, named: Iterable[Location | None]) -> tuple[Source, ...]:
    """The files that these places are in."""
    places = [place for place in named if place and place.line and place.code]
    seen = [*places, *(frame_of(event).location for event in subject.process.all(events.Frame))]
    return tuple(source_of(file, seen, subject.run.started) for file in dict.fromkeys(place.file for place in places))


def source_of(file: str, seen: Iterable[Location], started: float) -> Source:
    """`seen` are the lines that the record quotes. They must all be in place, in a file not saved since the start."""
    quoted = {place.line: place.code for place in seen if place.file == file and place.line and place.code}
    if file.startswith(("Cell ", "<")):
        return Source(file, quoted, "no-file")
    try:
        status = os.stat(file)
        if not quoted or not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_FILE:
            return Source(file, quoted, "unreadable")
        with tokenize.open(file) as stream:
            lines = {number: line.rstrip("\n") for number, line in enumerate(stream, 1)}
    except (OSError, SyntaxError, ValueError):
        return Source(file, quoted, "unreadable")
    in_place = all(could_be(code, lines.get(number, "").strip()[:QUOTED]) for number, code in quoted.items())
    if not in_place or max(status.st_mtime, status.st_ctime) > started:
        return Source(file, quoted, "changed")
    return Source(file, lines)
