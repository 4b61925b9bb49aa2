"""Records the error that ended the job, and those that passed through a model or a loader on their way."""

from __future__ import annotations

import os
import re
import sys
from types import FrameType
from typing import Any, Callable

from .environment import trail
from .journal import Journal
from .memory.left_on_cpu import LeftOnCpu
from .secrets import MARK, Secrets, arguments, environment
from .secrets.commands import LEFT_OUT, options_of
from .secrets.words import YES, hides, secrecy_in_shell
from .stacks import Stacks

MOST_ERRORS = 20
_MIXED = re.compile(r"same device|should be the same|device type|is on cpu|but got .*cpu", re.IGNORECASE)


class Errors:
    def __init__(self, journal: Journal, stacks: Stacks) -> None:
        self._journal, self._stacks = journal, stacks
        self.torch: Any = None
        self._last: tuple[int, str] | None = None
        self._count = 0
        self.ending: Callable[[], object] = _unhandled  # gives the error that ended the job

    def passing(self, error: BaseException, steps: int) -> None:
        """The job may yet catch it. If it then takes no more steps, this is still what ended the work."""
        if isinstance(error, Exception) and self._count < MOST_ERRORS and self._last != (id(error), str(error)):
            callers = []
            frame: FrameType | None = sys._getframe(1)
            while frame:
                callers.append((frame, frame.f_lineno))
                frame = frame.f_back
            self._record(error, callers[::-1], steps, fatal=False)

    def uncaught(self, steps: int) -> None:
        error = self.ending()
        if isinstance(error, Exception):
            self._record(error, [], steps, fatal=True)

    def _record(self, error: Exception, calls: list[tuple[FrameType, int]], steps: int, fatal: bool) -> None:
        self._journal.dormant = False
        self._last, self._count = (id(error), str(error)), self._count + 1
        entry = error.__traceback__
        while entry:
            calls.append((entry.tb_frame, entry.tb_lineno))
            entry = entry.tb_next
        frames = [(frame.f_code, line, trail(frame)[0][2]) for frame, line in reversed(calls)]
        left_on_cpu = None
        if self.torch and _MIXED.search(str(error)):
            try:
                left_on_cpu = LeftOnCpu(self.torch, calls).find()
            except Exception as fault:
                self._journal.fault("mixed devices", fault)
        self._journal.add(
            "error",
            kind=type(error).__name__,
            text=_text(error),
            stack=self._stacks.of_trail(frames),
            steps=steps,
            fatal=fatal,
            stray=left_on_cpu,
        )


def _unhandled() -> object:
    """mp.spawn catches a rank's error, hands it to the launcher and exits. The launcher shows only one rank's."""
    leaving = sys.exc_info()[1]
    caught = leaving.__context__ if isinstance(leaving, SystemExit) else None
    catcher = caught.__traceback__.tb_frame if caught and caught.__traceback__ else None
    if catcher and catcher.f_globals.get("__name__") == "torch.multiprocessing.spawn":
        return caught
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def _text(error: BaseException) -> str:
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link and len(chain) < 3:
        chain.append(link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    texts = [without_secrets(_ends(f"{type(link).__name__}: {link}", 20_000, 20_000)) for link in reversed(chain)]
    return "\n".join(_ends(text, 1500, 2500) for text in texts)  # only now, since half of a secret may not show as one


def _ends(text: str, first: int, last: int) -> str:
    return text if len(text) < first + last else f"{text[:first]}\n...\n{text[-last:]}"


def without_secrets(text: str) -> str:
    """A message may quote the command line or the environment, of which a record keeps no long value but a path."""
    text = Secrets.here().in_text(text)
    for name, value in sorted([*options_of(arguments()), *environment().items()], key=lambda pair: -len(pair[1])):
        named = len(value) >= 4 and secrecy_in_shell(name) == YES and hides(YES, value)
        if (named or len(value) >= 12) and value in text and not os.path.exists(value):
            text = text.replace(value, MARK if named else LEFT_OUT)
    return text
