"""A way to remove one cause: what to try first, and what to try in the light of that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Collection, Sequence

from gpuwhy.analyse.process import Subject
from gpuwhy.report import Finding
from gpuwhy.tune.change import Change
from gpuwhy.tune.trials import Trial


@dataclass(frozen=True)
class Case:
    """What a fix is worked out from."""

    subject: Subject
    findings: Sequence[Finding]
    allowed: Collection[str]  # the changes that alter training

    def finding(self, *ids: str) -> Finding | None:
        return next((finding for finding in self.findings if finding.id in ids), None)


@dataclass(frozen=True)
class Experiment:
    name: str
    finding: Finding
    first: Change | None = None
    second: Callable[[Trial], Change | None] = lambda launch: None
    obstacle: str = ""  # why it is not tried
