"""The shape of a rule."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable

from gpuwhy.facts import Facts
from gpuwhy.report import Finding

# The findings that follow when the GPU cannot be reached.
NO_GPU_EFFECTS = ("model-on-cpu", "invalid-device-index", "model-offloaded")


@dataclass(frozen=True)
class Rule:
    id: str
    title: str  # one line
    doc: str  # what it means, when it is reported and what fixes it, in short paragraphs
    check: Callable[[Facts], Finding | None]
    explains: tuple[str, ...] = ()  # ids that are effects of this cause: they are folded under it
    rests_on: tuple[str, ...] = ()  # topics of `Facts.quotes` that join the evidence
