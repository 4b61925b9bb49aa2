"""Shortens the interpreter's switch interval while the job is sampled.

A thread that runs plain Python gives up the GIL only after that interval, 5 ms by default, and by then it is on another
line.
"""

from __future__ import annotations

import sys

# Windows waits in whole milliseconds, and so do we when other threads compete for the GIL.
ALONE = 0.001 if sys.platform == "win32" else 0.0001
SHARED = 0.001


class SwitchInterval:
    """An interval that the job has set for itself is left alone."""

    def __init__(self) -> None:
        self._jobs = self._ours = sys.getswitchinterval()

    def restore(self) -> None:
        self.every(self._jobs)

    def every(self, seconds: float) -> None:
        if sys.getswitchinterval() == self._ours and seconds != self._ours:
            _set(min(seconds, self._jobs))
            self._ours = sys.getswitchinterval()

    def keep_gil(self) -> bool:
        """Let the calling thread run for the job's own interval. If this returns true, `release_gil` must follow."""
        ours = sys.getswitchinterval() == self._ours
        if ours:
            _set(self._jobs)
        return ours

    def release_gil(self) -> None:
        if sys.getswitchinterval() == self._jobs:
            _set(self._ours)


def _set(seconds: float) -> None:
    sys.setswitchinterval(seconds + 1e-7)  # it is cut down to whole microseconds
