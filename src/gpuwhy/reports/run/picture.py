"""What the page of a run draws: its timeline, its memory and its source."""

from __future__ import annotations

from typing import Sequence

from gpuwhy.analyse.kernels.breakdown import shares_by
from gpuwhy.analyse.picture import plots_of, sources_of
from gpuwhy.analyse.process import Subject
from gpuwhy.analyse.timeline import timeline_of
from gpuwhy.report import Finding, Picture
from gpuwhy.reports.run.gpu_time import MOST_ROWS
from gpuwhy.reports.run.lines import lines_of

MOST_LINES = 30
SMALLEST_LINE = 0.005


def picture_of(subject: Subject, findings: Sequence[Finding]) -> Picture:
    lines = lines_of(subject.job, SMALLEST_LINE, MOST_LINES)
    on_gpu = shares_by(subject.job.work, None, lambda one: one.location)[:MOST_ROWS] if subject.job.work else []
    places = [*(line.location for line in lines), *(row.location for row in on_gpu)]
    sources = sources_of(subject, [*places, *(finding.location for finding in findings)])
    return Picture(subject.run.command, subject.run.started, timeline_of(subject), plots_of(subject), sources, lines)
