"""Which thread takes the steps, and whether it is in the model, the backward pass or a loader."""

from __future__ import annotations

import sys
from threading import get_ident, local
from typing import Any, Callable

from .. import system
from ..gpu import Gpu
from ..hooks import Hook
from . import threads

# Changes of the thread that steps, after which steps can no longer be told apart. In a short run fewer are enough.
MANY_SWITCHES, FEW_SWITCHES = 10, 4
BRIEF, LASTING = 5, 200  # steps in a row by one thread: after so few a change counts, and so many undo all changes
MARKED_CALLS = 8  # of a step's model calls, so many are followed by an event
LONG_STEP = 0.003  # below this, an event after each call would cost more than it tells

FORWARD, BACKWARD, LOADING, OUTSIDE = "forward", "backward", "loading", ""


class Phases:
    """A base of `Steps`, and not a part of it, since each further call would be paid for in every step."""

    _gpu: Gpu
    _model_hook: Hook

    def reset(self) -> None:
        self.phase = OUTSIDE  # while it is anything else, calls pass straight through
        self.listeners: dict[str, Callable[[str], None]] = {}  # called at each change of phase; they must not raise
        self.model = 0
        self.thread: int | None = None
        # Its own dict of `_local` identifies the thread, since one that has ended passes its number to the next.
        self._local = local()
        self._thread_dict: object = None
        self.cpu_clock: Callable[[], float] = float
        self.threaded = self.serves = False
        self.phases: dict[int, str] = {}  # by thread, in place of `phase` while `threaded`
        self.seconds = 0.0  # of the last step
        self.last_event: Any = None
        self.seeks_autocast = False  # into the model, for the rest of this step
        self._model_hook_off = False
        self._forwards = self._thread_switches = self._thread_since = 0

    def _follow_thread(self, step: int) -> None:
        if self._thread_dict is not self._local.__dict__:
            self._thread_dict = self._local.__dict__
            self._thread_switches += self.thread is not None and step - self._thread_since < BRIEF
            self.thread, self.cpu_clock, self._thread_since = get_ident(), system.thread_clock(), step
        elif step - self._thread_since > LASTING:
            self._thread_switches = 0

    def update_threading(self, step: int, trains: bool) -> None:
        """Call between steps."""
        self.serves = not trains and (self.serves or (self.seconds > 0 and threads.is_serving()))
        if 0 < self._thread_switches < MANY_SWITCHES and not trains and threads.in_request(sys._getframe()):
            self._thread_switches = MANY_SWITCHES
        enough = min(MANY_SWITCHES, max(FEW_SWITCHES, step // BRIEF))
        self.threaded = self.serves or self._thread_switches >= enough

    def enter(self, phase: str) -> None:
        if self.threaded:
            self.phases[get_ident()] = phase
            return
        if self.listeners:
            self._notify(phase)
        self.phase, self._model_hook.disabled = phase, not self.seeks_autocast

    def _notify(self, phase: str) -> None:
        for listener in list(self.listeners.values()):
            listener(phase)

    def leave(self) -> None:
        if self.phases and self.phases.pop(get_ident(), OUTSIDE):
            return
        launched = self.phase == BACKWARD or (self.phase == FORWARD and self._forwards <= MARKED_CALLS)
        self.phase, self.model, self._model_hook.disabled = OUTSIDE, 0, self._model_hook_off
        if self.listeners:
            self._notify(OUTSIDE)
        if self.seconds > LONG_STEP and launched and self._gpu.usable:
            try:
                self.last_event = self._gpu.record_event()
            except Exception as error:
                self._gpu.fail(error)
