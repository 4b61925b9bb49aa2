"""gpuwhy's side of the keeper."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Sequence

import psutil

from gpuwhy.errors import GpuwhyError
from gpuwhy.tune.barrier import scratch
from gpuwhy.tune.barrier.base import Barrier, Effects, Terms
from gpuwhy.tune.barrier.choice import Choice
from gpuwhy.tune.barrier.terms import terms_for

LEAST_ROOM = 1 << 30
# A file in the current folder may have the name of a module that the keeper needs.
_START = "import sys; sys.path[:] = sys.argv[1:]; from gpuwhy.tune.barrier.keeper import main; main()"


class Enclosure:
    """Where the trials of one tuning run: behind the best barrier that has passed its test here."""

    def __init__(self, keeper: subprocess.Popen[bytes], terms: Terms) -> None:
        self._keeper, self.terms = keeper, terms
        found = self._ask("choose", terms=asdict(terms))
        self.scratch, self.choice = Path(found["scratch"]), Choice(**found["choice"])

    def start(self, command: Sequence[str], environ: dict[str, str], record: Path) -> int:
        self._least_room = min(LEAST_ROOM, shutil.disk_usage(self.scratch).free // 2)
        return int(self._ask("start", command=list(command), environ=environ, record=str(record))["pid"])

    def poll(self) -> int | None:
        """The trial's exit code, once it has one."""
        code: int | None = self._ask("poll")["code"]
        return code

    def require_room(self) -> None:
        """A full disk would harm every other program on it."""
        if shutil.disk_usage(self.scratch).free < self._least_room:
            raise GpuwhyError(
                f"what the trial writes, or opens for update, was about to fill the disk of {self.scratch.parent}. "
                "Set TMPDIR to a folder with more room."
            )

    def end(self, record: Path, members: Iterable[psutil.Process]) -> Effects:
        try:
            return Effects(**self._ask("end"))
        except GpuwhyError:  # the keeper was killed, so its work is done from here
            for process in members:
                with contextlib.suppress(psutil.Error, OSError):
                    process.kill()
            Barrier(self.terms, str(record), str(self.scratch), None).finish(started_up=False)
            raise

    @contextlib.contextmanager
    def on_death(self, deed: Callable[[], object]) -> Iterator[None]:
        """The keeper does this, should gpuwhy be killed within the block."""
        self._ask("bequeath", deed=pickle.dumps(deed).hex())
        try:
            yield
        finally:
            with contextlib.suppress(GpuwhyError):
                self._ask("bequeath", deed="")

    def _ask(self, order: str, **fields: Any) -> dict[str, Any]:
        assert self._keeper.stdin and self._keeper.stdout
        with contextlib.suppress(OSError):
            self._keeper.stdin.write(json.dumps({"order": order, **fields}).encode() + b"\n")
            self._keeper.stdin.flush()
        line = self._keeper.stdout.readline()
        if not line:
            raise GpuwhyError("the process that keeps the trials has died, so the tuning is over.")
        answer: dict[str, Any] = json.loads(line)
        if answer.get("exit_code"):
            raise GpuwhyError(answer["error"], answer["exit_code"])
        if "error" in answer:
            raise GpuwhyError(f"cannot set a trial up: {answer['error']}")
        return answer


@contextlib.contextmanager
def enclosure_for(command: Sequence[str], network: bool) -> Iterator[Enclosure]:
    paths = [os.path.abspath(path) for path in sys.path]
    words, pipe, enclosure = [sys.executable, "-c", _START, *paths], subprocess.PIPE, None
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, **_apart()) as keeper:
        try:
            enclosure = Enclosure(keeper, terms_for(command, network))
            yield enclosure
        finally:
            keeper.communicate()  # the end of its input is its order to clear up
            if enclosure:  # in case the keeper was killed
                scratch.remove(str(enclosure.scratch))


def _apart() -> dict[str, Any]:
    """From what ends gpuwhy: Ctrl-C, a signal to its group, or the closing of its window."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    return {"start_new_session": True}
