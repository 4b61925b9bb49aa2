"""Points to `gpuwhy tune` under the first finding that it has a fix for."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from gpuwhy import shell
from gpuwhy.analyse.process import Subject
from gpuwhy.report import Finding


def with_proof(findings: Sequence[Finding], subject: Subject) -> tuple[Finding, ...]:
    first = None if subject.job.notebook else next(filter(_is_tunable, findings), None)
    if not first or not first.fix:
        return tuple(findings)
    words = subject.run.repeatable
    command = shell.command(words, shell.shell_of(subject.facts.machine)) if words else "YOUR COMMAND"
    options = "".join(f"{word} " for word in first.fix.tune_options or ())
    proven = replace(first, fix=replace(first.fix, proof=f"gpuwhy tune {_gpus(subject)}{options}-- {command}"))
    return tuple(proven if finding is first else finding for finding in findings)


def _gpus(subject: Subject) -> str:
    """Without it, the trials would run on the first GPU, which may be another's."""
    gpus = subject.run.chosen_gpus
    return f"--gpu {shell.quote(gpus, shell.shell_of(subject.facts.machine))} " if gpus else ""


def _is_tunable(finding: Finding) -> bool:
    return finding.severity == "warning" and finding.fix is not None and finding.fix.tune_options is not None
