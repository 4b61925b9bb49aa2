"""The outermost loop around a step, in the job's code or a framework's. What follows it is the end of training."""

from __future__ import annotations

import ast
import linecache
import sys
import warnings
from types import FrameType
from typing import Any, Callable, Iterator

from ..tracebacks import is_probe_frame


class Loop:
    """Where there is no source to read, the loop is never seen to end."""

    def __init__(self, frame: FrameType) -> None:
        loops = ((caller, _loop_lines(caller)) for caller in reversed(list(_callers(frame))))
        self._frame: FrameType | None
        self._frame, self._lines = next(((caller, lines) for caller, lines in loops if lines), (None, range(0)))
        self._armed = False

    def is_left(self) -> bool:
        """Call from the thread that steps."""
        frame = self._frame
        return bool(frame and (frame.f_lineno not in self._lines or frame not in _callers(sys._getframe())))

    def was_left_by(self, error: BaseException) -> bool:
        entry = error.__traceback__
        while entry and not (entry.tb_frame is self._frame and entry.tb_lineno in self._lines):
            entry = entry.tb_next
        return entry is not None

    def arm(self, on_end: Callable[[], None]) -> None:
        """Have `on_end` called before the first line after the loop. Python runs slower until `disarm`."""
        if self._frame is None or sys.gettrace():
            return
        failed = False

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal failed
            failed = failed or (event == "exception" and argument[0] is not StopIteration)
            if not failed and (event == "return" or frame.f_lineno not in self._lines):
                on_end()
            return trace

        self._armed, self._frame.f_trace = True, trace
        sys.settrace(lambda *_: None)

    def disarm(self) -> None:
        if self._armed and self._frame:
            sys.settrace(None)
            self._armed, self._frame.f_trace = False, None


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _loop_lines(frame: FrameType) -> range | None:
    if is_probe_frame(frame):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError, RecursionError):
        return None
    loops = (node for node in ast.walk(tree) if isinstance(node, (ast.For, ast.While)))  # outer ones come first
    spans = (range(loop.lineno, (loop.body[-1].end_lineno or 0) + 1) for loop in loops)
    return next((span for span in spans if frame.f_lineno in span and span.start >= frame.f_code.co_firstlineno), None)
