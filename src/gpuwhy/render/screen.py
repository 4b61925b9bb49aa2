"""The terminal while a live view holds it. However that ends, it is left as it was found."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from typing import Any, Iterator

from rich.console import Console
from rich.live import Live
from rich.segment import SegmentLines

from gpuwhy.render import gate
from gpuwhy.render.live import Layout
from gpuwhy.report import Report

POLL = 0.25  # seconds between looks at the terminal's size, for which Windows has no signal
QUIT = "qQ\x03"


class Screen:
    def __init__(self) -> None:
        colours: Any = None if os.environ.get("NO_COLOR") else "auto"  # rich alone would keep bold and dim
        self._console = Console(color_system=colours, highlight=False, force_jupyter=False)
        self._live = Live(console=self._console, screen=True, auto_refresh=False, vertical_overflow="crop")
        self._held = contextlib.ExitStack()
        self._report: Report | None = None
        self._size = (0, 0)
        self._suspends = False

    def __enter__(self) -> Screen:
        handlers = {"SIGTERM": _leave, "SIGHUP": _leave, "SIGQUIT": _leave, "SIGTSTP": self._suspend}
        for name in handlers.keys() & vars(signal).keys():
            number = getattr(signal, name)
            self._held.callback(signal.signal, number, signal.signal(number, handlers[name]))
        self._held.enter_context(_single_keys())
        self._held.enter_context(self._live)
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    def show(self, report: Report) -> None:
        self._report, self._size = report, _size()
        console, legacy = self._console, self._console.legacy_windows
        console.size = self._size  # COLUMNS would hold on to the size that the terminal once had
        # A legacy console scrolls when its last row or column is written to.
        width, height = (max(1, length - legacy) for length in self._size)
        layout = Layout(gate.passed(report), width, console.encoding, console.encoding.startswith("utf") and not legacy)
        self._live.update(SegmentLines(layout.rows(height), new_lines=True), refresh=True)

    def wait(self, seconds: float) -> bool:
        """False when the user asks to quit."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            if any(key in QUIT for key in _keys(min(POLL, end - time.monotonic()))):
                return False
            if self._suspends:
                self._suspends, self._size = False, (0, 0)
                self._held.close()
                os.kill(os.getpid(), getattr(signal, "SIGTSTP"))  # noqa: B009
                self.__enter__()
            if self._report and _size() != self._size:
                self.show(self._report)
        return True

    def _suspend(self, number: int, frame: object) -> None:
        self._suspends = True


def _leave(number: int, frame: object) -> None:
    raise SystemExit(128 + number)


def _size() -> tuple[int, int]:
    with contextlib.suppress(OSError, ValueError):
        columns, rows = os.get_terminal_size(sys.__stdout__.fileno() if sys.__stdout__ else 1)
        return columns or 80, rows or 24
    return 80, 24


def _has_keyboard() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


@contextlib.contextmanager
def _single_keys() -> Iterator[None]:
    """Keys arrive without Enter, and are not echoed."""
    if sys.platform == "win32" or not _has_keyboard():
        yield
        return
    import termios
    import tty

    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal has gone
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _keys(seconds: float) -> str:
    seconds = max(0.0, seconds)
    if not _has_keyboard():
        time.sleep(seconds)
        return ""
    if sys.platform == "win32":
        import msvcrt

        time.sleep(seconds)
        return "".join(iter(lambda: msvcrt.getwch() if msvcrt.kbhit() else "", ""))
    import select

    if not select.select([sys.stdin], [], [], seconds)[0]:
        return ""
    return os.read(sys.stdin.fileno(), 256).decode(errors="replace") or QUIT  # nothing more will come
