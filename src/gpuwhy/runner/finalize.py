"""Completes a record when its job has ended, with what could not be read later or elsewhere."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from gpuwhy.analyse import primary_process, subjects
from gpuwhy.analyse.process import Subject
from gpuwhy.analyse.source import read_source
from gpuwhy.collect.install import InstallSurvey
from gpuwhy.collect.machine import MachineSurvey
from gpuwhy.record import nodes, store
from gpuwhy.record.damage import minding_damage
from gpuwhy.record.frozen import freeze
from gpuwhy.record.writer import Writer
from gpuwhy.report import Report
from gpuwhy.reports.run.report import report_of


class Conclusion(NamedTuple):
    report: Report
    subject: Subject | None  # the process that the report is about


def conclude(writer: Writer, environ: Mapping[str, str], notes: Sequence[str] = ()) -> Conclusion:
    _complete(writer, environ)
    store.prune()
    with minding_damage([writer.folder]):
        found = subjects([writer.folder])
        report = report_of(found, [writer.folder])
    for program in found[0].programs if found else ():
        if program.subject:  # its script may have changed by the time of `gpuwhy show`
            process = program.subject.process
            writer.add("program", of=process.file, source=read_source(process))
    result = next((finding.id for finding in report.findings if finding.is_problem), report.status)
    writer.add("summary", result=result, **{key: report.metrics.get(key) for key in ("step_ms", "gpu_busy")})
    if writer.failure:
        lost = (
            f"The record in {writer.folder} could not be written in full ({writer.failure}). The job was not affected."
        )
        report = replace(report, unknown=(lost, *report.unknown))
        report = report if report.metrics["steps"] else Report("unknown", lost, metrics=report.metrics)
    return Conclusion(replace(report, notes=(*report.notes, *notes)), found[0] if found else None)


def _complete(writer: Writer, environ: Mapping[str, str]) -> None:
    primary = primary_process(writer.folder)
    if primary is None:
        return
    record, process = primary
    writer.add("source", **read_source(process), of=process.file)
    worked = process.all("card") and (process.all("stretch") or not process.all("error"))
    if worked or nodes.is_elsewhere(record, process):
        return
    # The job did not get its GPU, so look as closely as `check` does.
    python = process.last("start")["python"]
    seen = {**environ, **(process.last("driver") or process.last("start"))["variables"]}
    install = InstallSurvey(python, seen)
    if process.last("torch").get("cuda") and not process.all("cuda"):
        writer.add("machine", machine=freeze(MachineSurvey(seen).result()))
    writer.add("install", install=freeze(install.result(Path(os.path.abspath(os.curdir)))))
