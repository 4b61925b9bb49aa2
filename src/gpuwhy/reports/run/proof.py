"""Points to `gpuwhy tune` under the first finding that it has a fix for."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Sequence

from gpuwhy import shell
from gpuwhy.analyse.process import Subject
from gpuwhy.report import Finding
from gpuwhy.rules import SPEED

_SETTINGS = re.compile("num_workers|persistent_workers|pin_memory|set_num_threads|OMP_NUM_THREADS")


def with_proof(findings: Sequence[Finding], subject: Subject) -> tuple[Finding, ...]:
    first = None if subject.job.notebook else next(filter(_is_tunable, findings), None)
    if not first or not first.fix:
        return tuple(findings)
    words = subject.run.repeatable
    command = shell.command(words, shell.shell_of(subject.facts.machine)) if words else "YOUR COMMAND"
    proven = replace(first, fix=replace(first.fix, proof=f"gpuwhy tune {_gpus(subject)}-- {command}"))
    return tuple(proven if finding is first else finding for finding in findings)


def _gpus(subject: Subject) -> str:
    """Without it, the trials would run on the first GPU, which may be another's."""
    gpus = subject.run.chosen_gpus
    return f"--gpu {shell.quote(gpus, shell.shell_of(subject.facts.machine))} " if gpus else ""


def _is_tunable(finding: Finding) -> bool:
    if finding.id not in SPEED or finding.severity != "warning" or not finding.fix:
        return False
    if finding.id == "debug-mode-on":
        return bool(finding.data["mode"] != "profiler")
    if finding.id == "host-bound":
        return "empty_cache(" in ((finding.location and finding.location.code) or "")
    return any(map(_SETTINGS.search, (*finding.fix.commands, *(edit.code for edit in finding.fix.edits))))
