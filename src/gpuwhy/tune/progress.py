"""One line for each launch. On a terminal it also counts the seconds while the launch runs."""

from __future__ import annotations

import contextlib
import shutil
import time
from typing import TextIO

from gpuwhy.render.plain import printable


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._live = stream, stream.isatty()
        self._head, self._began, self._width = "", 0.0, 0

    def begin(self, number: int, stage: str, label: str) -> None:
        self._head, self._began = f"  {number}. {stage:<9}  {label}: ", time.monotonic()
        if not self._live:
            self._write(self._head)

    def tick(self, state: str, left: float) -> None:
        if self._live:
            text = f"{self._head}{state}, {time.monotonic() - self._began:.0f} s ({left:.0f} s of the budget left)"
            self._redraw(text[: shutil.get_terminal_size().columns - 1])

    def end(self, result: str) -> None:
        (self._redraw if self._live else self._write)(self._head * self._live + result)
        self.new_line()

    def new_line(self) -> None:
        self._width = 0
        self._write("\n")

    def _redraw(self, text: str) -> None:
        self._write(text.ljust(self._width), "\r")
        self._width = len(text)

    def _write(self, text: str, lead: str = "") -> None:
        with contextlib.suppress(OSError):
            self._stream.write(lead + printable(text, self._stream.encoding))
            self._stream.flush()
