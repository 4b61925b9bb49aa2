"""What the page of a run draws: its timeline, its memory and its source."""

from __future__ import annotations

from typing import Iterator, Sequence

from gpuwhy.analyse import gpu_readings
from gpuwhy.analyse.frames import frame_of
from gpuwhy.analyse.listing import source_of
from gpuwhy.analyse.process import Subject
from gpuwhy.analyse.timeline import timeline_of
from gpuwhy.facts.job import Job
from gpuwhy.record.reader import Events, Record
from gpuwhy.report import Curve, Finding, LineShare, Picture, Plot, Source
from gpuwhy.reports.run.lines import lines_of

MOST_POINTS = 200
MOST_LINES = 30
SMALLEST_LINE = 0.005


def picture_of(subject: Subject, findings: Sequence[Finding]) -> Picture:
    record, process, job = subject.record, subject.process, subject.job
    lines = lines_of(job, SMALLEST_LINE, MOST_LINES)
    return Picture(
        tuple(record.manifest.get("command") or ()),
        record.manifest["started"],
        timeline_of(record, process, job),
        tuple(plot for plot in (_gpu_memory(record, process, job), _ram(record)) if plot.curves),
        tuple(_sources(record, process, findings, lines)),
        lines,
    )


def _gpu_memory(record: Record, process: Events, job: Job) -> Plot:
    gpu = next(iter(job.gpus), None)
    readings = gpu_readings.readings_of(gpu, record.supervisor) if gpu else []
    turns = [(one["start"] + one["seconds"], one["memory"]) for one in process.all("stretch") if one["memory"]]
    series = {
        "Reserved by PyTorch": [(time, memory[2]) for time, memory in turns],
        "Tensors kept between steps": [(time, memory[1]) for time, memory in turns],
        "The GPU, with all processes": [(one["time"], one["memory"]) for one in readings if one["memory"]],
    }
    total = job.memory.contents.total if job.memory.contents else gpu.memory_bytes if gpu else None
    return Plot("GPU memory", _curves(record, series), total)


def _ram(record: Record) -> Plot:
    used = [(load["time"], load["ram"]) for load in record.supervisor.all("load") if load["ram"]]
    return Plot("RAM", _curves(record, {"The job and its workers": used}), record.supervisor.last("ram").get("limit"))


def _curves(record: Record, series: dict[str, list[tuple[float, float]]]) -> tuple[Curve, ...]:
    began = record.manifest["started"]
    return tuple(
        Curve(label, tuple((time - began, used) for time, used in _peaks(points)))
        for label, points in series.items()
        if len(points) > 1
    )


def _peaks(points: list[tuple[float, float]]) -> Iterator[tuple[float, float]]:
    """Fewer points, among them the highest."""
    stride = -(-len(points) // MOST_POINTS)
    return (max(points[at : at + stride], key=lambda point: point[1]) for at in range(0, len(points), stride))


def _sources(
    record: Record, process: Events, findings: Sequence[Finding], lines: Sequence[LineShare]
) -> Iterator[Source]:
    named = [line.location for line in lines] + [finding.location for finding in findings]
    places = [place for place in named if place and place.line and place.code]
    seen = [*places, *(frame_of(event).location for event in process.all("frame"))]
    for file in dict.fromkeys(place.file for place in places):
        yield source_of(file, seen, record.manifest["started"])
