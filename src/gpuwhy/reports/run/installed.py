"""A line in an installed package is not the user's to edit, so the command that led to it is given with it."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from gpuwhy import shell
from gpuwhy.analyse.process import Subject
from gpuwhy.report import Finding


def with_command(findings: Sequence[Finding], subject: Subject) -> tuple[Finding, ...]:
    """Such a line is named only when no line of the user's is on the stack."""
    first = next((one for one in findings if one.is_problem and one.location and one.location.package), None)
    words = subject.run.repeatable or subject.run.command
    if not first or not words or subject.job.notebook or subject.job.has_own_code:
        return tuple(findings)
    command = shell.command(words, shell.shell_of(subject.facts.machine))
    said = f"No line of yours leads there, only your command: `{command}`. Prefer one of its options to an edit."
    return tuple(replace(one, evidence=(*one.evidence, said)) if one is first else one for one in findings)
