"""Runs a job under gpuwhy, and reads its report."""

import json
import shutil
import textwrap
from dataclasses import replace
from pathlib import Path

from support.catalogue import JOBS
from support.machines import ROOT
from support.schema import validated

RECORDS = ROOT / "tests" / "run" / "records"  # one of each released format
FORMAT_1 = RECORDS / "format-1"


class Run:
    def __init__(self, process, report):
        self.process, self.report, self.metrics = process, validated(report), report["metrics"]
        self.problems = [finding for finding in report["findings"] if finding["severity"] != "info"]
        self.ids = [finding["id"] for finding in self.problems]

    @property
    def first(self):
        assert self.problems, self.report
        return self.problems[0]

    @property
    def words(self):
        """All that the first finding says."""
        fix = self.first["fix"]
        said = [self.first["summary"], *self.first["evidence"], fix["text"], *fix["commands"], *fix["alternatives"]]
        return " ".join([*said, *(edit["code"] for edit in fix["edits"])])

    def finding(self, identifier):
        return next(finding for finding in self.report["findings"] if finding["id"] == identifier)

    def __repr__(self):
        return json.dumps(self.report, indent=1) + (self.process.stderr or "")[-3000:]


def watch(machine, *command, options=(), code=0, **more):
    output = machine.folder / "report.json"
    output.unlink(missing_ok=True)
    process = machine.gpuwhy("run", "--format", "json", "-o", output, *options, "--", *command, **more)
    assert output.exists(), process.stderr
    run = Run(process, json.loads(output.read_text()))
    assert code is None or process.returncode == code, run
    assert not any("of the record could not be read" in line for line in run.report["unknown"]), run  # see events.py
    return run


def same_both_ways(machine, *command, code=0, **options):
    bare = machine.run(*command, **options)
    run = watch(machine, *command, code=code, **options)
    assert (run.process.stdout, run.process.stderr, bare.returncode) == (bare.stdout, bare.stderr, code)
    assert run.report["unknown"] == []
    return run


def show(machine, *arguments):
    process = machine.gpuwhy("show", "--format", "json", *arguments)
    assert process.stdout, process.stderr
    return Run(process, json.loads(process.stdout))


def script(machine, text, name="train.py"):
    """It may import the planted jobs' helpers."""
    shutil.copy(JOBS / "planted.py", machine.folder)
    path = machine.folder / name
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def editable_copy(machine, job):
    shutil.copytree(JOBS, machine.folder / "jobs", dirs_exist_ok=True)
    return replace(job, file=machine.folder / "jobs" / job.file.name)


def line_of(path, text):
    return next(number for number, line in enumerate(Path(path).read_text().splitlines(), 1) if text in line)


def place(finding):
    return finding["location"] and (Path(finding["location"]["file"]).name, finding["location"]["line"])
