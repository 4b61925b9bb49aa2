"""Notes, in the observed step, what would make the job fail if mixed precision were turned on."""

from __future__ import annotations

import sys
from typing import Any

from ..frames import outwards
from ..hooks import Hook
from ..journal import Journal
from ..patches import Patches
from ..timing.phases import BACKWARD


class Mixing:
    def __init__(self, torch: Any, journal: Journal) -> None:
        self._torch, self._journal = torch, journal
        self._noted: set[str] = set()

    def watch(self, patches: Patches) -> None:
        loss = self._torch.nn.functional.binary_cross_entropy
        if getattr(loss, "__globals__", {}).get("__name__") == "torch.nn.functional":
            patches.install(loss, Hook(self._journal.guarded("operators", lambda _: self._note("bce"))))

    def phase_changed(self, phase: str) -> None:
        """A framework scales the loss in a `backward` of its own."""
        if phase == BACKWARD and "backward" not in self._noted and not any(map(_wraps, outwards(sys._getframe(1)))):
            self._note("backward")

    def _note(self, what: str) -> None:
        if what not in self._noted:
            self._noted.add(what)
            self._journal.add("unmixable", what=what)


def _wraps(frame: Any) -> bool:
    return frame.f_code.co_name == "backward" and not str(frame.f_globals.get("__name__")).startswith("torch.")
