"""A child process with a time limit, whose crash or hang is reported as a result."""

from __future__ import annotations

import json
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Sequence

from gpuwhy.probe.names import RECORD_VARIABLE

SCRIPTS = Path(__file__).parent / "scripts"
MARK = "gpuwhy: "
_KEPT_OUTPUT = 1 << 20


@dataclass(frozen=True)
class Answer:
    facts: Mapping[str, Any]  # the child's answers, later values over earlier ones
    hung: bool = False
    death: str | None = None  # how it ended, if it failed
    output: str = ""  # all else that it printed

    @property
    def last_words(self) -> str:
        return self.output.rpartition("\n")[2].strip()[:300]


class Child:
    """Starts at once, so that several can work side by side."""

    def __init__(self, command: Sequence[str], environ: Mapping[str, str], seconds: float) -> None:
        self.seconds = seconds
        self._deadline = time.monotonic() + seconds
        # A file, unlike a pipe, never fills up and is not held open by a grandchild.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None
        self._error = ""
        try:
            self._process = subprocess.Popen(
                command,
                env={name: value for name, value in environ.items() if name != RECORD_VARIABLE},  # no part of a job
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # with no console, Windows would open one
            )
        except (OSError, ValueError) as error:
            self._error = getattr(error, "strerror", None) or str(error)

    def answer(self) -> Answer:
        with self._output:
            if self._process is None:
                return Answer({}, death=self._error)
            try:
                code = self._process.wait(max(0.0, self._deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                code = None
            finally:
                self.stop()
            self._output.seek(max(0, self._output.seek(0, 2) - _KEPT_OUTPUT))
            facts, output = _read(self._output.read().decode(errors="replace"))
        return Answer(facts, code is None, _death(code), output)

    def stop(self) -> None:
        if self._process is None or self._process.poll() is not None:
            return
        import psutil

        with suppress(psutil.Error):  # a virtual environment's python.exe only starts the real one
            for descendant in psutil.Process(self._process.pid).children(recursive=True):
                descendant.kill()
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # stuck inside the driver, it cannot even be killed
            self._process.wait(1)


def _read(output: str) -> tuple[dict[str, Any], str]:
    facts: dict[str, Any] = {}
    rest = []
    for line in filter(str.strip, output.splitlines()):
        if line.startswith(MARK + "{"):
            with suppress(ValueError):
                facts.update(json.loads(line[len(MARK) :]))
        else:
            rest.append(line)
    return facts, "\n".join(rest)


def _death(code: int | None) -> str | None:
    if not code:
        return None
    if code < 0:
        with suppress(ValueError):
            return f"signal {signal.Signals(-code).name}"
    return f"exit code {code:#x}" if code > 0xFFFF else f"exit code {code}"
