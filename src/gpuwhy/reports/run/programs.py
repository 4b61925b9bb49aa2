"""One report for a command that ran several programs. It is healthy only if all that matter are."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, NamedTuple

from gpuwhy.analyse.process import Program, Subject
from gpuwhy.report import Finding, Report
from gpuwhy.units import counted, duration

MOST_LISTED = 8


class _Judged(NamedTuple):
    number: int
    program: Program
    report: Report

    def label(self, count: int | None = None) -> str:
        return f"{self.number}{f' of {count}' if count else ''}{f' ({self.program.name})' * bool(self.program.name)}"

    @property
    def counts(self) -> bool:
        return not self.program.minor or bool(self.program.subject and self.program.subject.died)

    @property
    def gravity(self) -> tuple[bool, bool, bool]:
        return self.report.has_error, self.report.status == "problem", self.report.status == "unknown"


def merged(report: Report, primary: Subject, report_of: Callable[[Subject], Report]) -> Report:
    """`report` is the primary's, and keeps its figures."""
    count = len(primary.programs)
    judged = [
        _Judged(number, program, report if program.subject.process is primary.process else report_of(program.subject))
        for number, program in enumerate(primary.programs, 1)
        if program.subject
    ]
    shown = next(one for one in judged if one.report is report)
    # Of many programs of one length, each is a small part.
    counting = [one for one in judged if one.counts or one.program.seconds >= shown.program.seconds / 2 or one is shown]
    ordered = sorted(counting, key=lambda one: (one.gravity, one is shown), reverse=True)
    worst, unjudged = ordered[0], count - len(judged)
    findings: dict[str, Finding] = {}
    for one in ordered:
        for finding in one.report.findings:
            if finding.is_problem or one is shown:
                named = replace(finding, summary=f"In program {one.label()}: {finding.summary}")
                findings.setdefault(finding.id, finding if one is shown is worst else named)
    others = [one for one in judged if one is not worst]
    notes = [f"The command ran {count} programs. The figures are those of program {shown.label()}."]
    notes += [_line(one) for one in others[:MOST_LISTED]]
    unknown = [f"{counted(unjudged, 'more program')} took steps: only {len(judged)} are judged."] * bool(unjudged)
    return replace(
        report,
        status="unknown" if unjudged and worst.report.status == "healthy" else worst.report.status,
        verdict=f"Program {worst.label(count)}: {worst.report.verdict}",
        findings=tuple(sorted(findings.values(), key=lambda one: (one.severity != "error", not one.is_problem))),
        metrics={**report.metrics, "programs": count, "program": shown.number, "exit_code": _exit_code(judged)},
        unknown=(*unknown, *report.unknown),
        notes=(*notes, *report.notes),
    )


def _line(one: _Judged) -> str:
    length = f", {duration(one.program.seconds)} of steps" if one.program.seconds else ""
    return f"Program {one.label()}{length}: {one.report.verdict}"


def _exit_code(judged: list[_Judged]) -> int | None:
    """The command's own is in the report of the program that ended last. The others have 0."""
    codes: list[int | None] = [one.report.metrics["exit_code"] for one in judged]
    return next((code for code in codes if code), codes[0])
