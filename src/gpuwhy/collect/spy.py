"""The only module that calls py-spy, which reads the stacks of another Python. It never pauses that process."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Iterable, Literal, NamedTuple, Sequence, Tuple

import psutil

RATE = 100  # samples a second
ROUND = 3  # seconds; py-spy gives its samples only when it ends
PATIENCE = 5.0
MOST_FAILURES = 2  # in a row: a process that has only just started, or is ending, fails once

Frames = Tuple[Tuple[str, int, str], ...]  # file, line and function; innermost first


class Span(NamedTuple):
    """An interval of the wall clock for which a thread's stack was the same."""

    start: float
    end: float
    frames: Frames


class Round(NamedTuple):
    pid: int
    end: float
    threads: tuple[tuple[Span, ...], ...]


class Refusal(NamedTuple):
    why: Literal["missing", "old", "denied", "failed"]
    said: str = ""


def find() -> str | None:
    """Beside this Python first: its environment need not be active."""
    own = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable)]
    folders = [*own, os.environ.get("PATH", ""), os.path.join(site.getuserbase(), "bin")]
    return shutil.which("py-spy", path=os.pathsep.join(folders))


def ptrace_scope() -> int | None:
    """Linux's setting for who may read a process of the same user."""
    with contextlib.suppress(OSError, ValueError):
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    return None


class Spy:
    """Samples in the background, round after round, whichever processes it is aimed at."""

    def __init__(self, keep: float, deadline: float | None) -> None:
        self._program, self._keep, self._deadline = find(), keep, deadline
        self.refusal = None if self._program else Refusal("missing")
        self.rounds: tuple[Round, ...] = ()
        self._pids: Sequence[int] = ()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._running: list[subprocess.Popen[bytes]] = []

    def aim(self, pids: Sequence[int]) -> None:
        """The job's own process comes first, then some of its workers."""
        self._pids = pids
        if pids and self._program and self._thread.ident is None:
            self._thread.start()

    def finish(self, wait: bool) -> None:
        """Without `wait`, the round that is under way is lost."""
        if wait and self._thread.ident:
            self._pids = ()
            self._stopped.set()
            self._thread.join(ROUND + PATIENCE)
        self._stopped.set()
        for process in self._running:
            process.kill()
        if self._thread.ident:
            self._thread.join(PATIENCE)

    def _run(self) -> None:
        failures = 0
        with tempfile.TemporaryDirectory(prefix="gpuwhy-") as folder:
            while failures < MOST_FAILURES and not self._stopped.is_set():
                seconds = ROUND if self._deadline is None else min(ROUND, round(self._deadline - time.time()))
                pids = self._pids
                if seconds < 1 or not pids:
                    self._stopped.wait(0.1)
                    continue
                self.refusal = self._round(pids, seconds, Path(folder))
                failures = failures + 1 if self.refusal else 0

    def _round(self, pids: Sequence[int], seconds: int, folder: Path) -> Refusal | None:
        try:
            self._running = [self._start(pid, seconds, folder / f"{pid}.json") for pid in pids]
        except OSError as error:
            return Refusal("failed", str(error))
        said = [_outcome(process, seconds) for process in self._running]
        rounds = [_read(pid, folder / f"{pid}.json") for pid in pids]
        kept = (old for old in self.rounds if old.end > time.time() - self._keep)
        self.rounds = (*kept, *filter(None, rounds))
        return None if rounds[0] or (self._stopped.is_set() and not said[0]) else _refusal(said[0])

    def _start(self, pid: int, seconds: int, file: Path) -> subprocess.Popen[bytes]:
        options = f"--pid {pid} --duration {seconds} --rate {RATE} --format chrometrace"
        command = [str(self._program), "record", *options.split(), "--idle", "--nonblocking", "--full-filenames"]
        nothing = subprocess.DEVNULL
        return subprocess.Popen([*command, "--output", file], stdin=nothing, stdout=nothing, stderr=subprocess.PIPE)


def _outcome(process: subprocess.Popen[bytes], seconds: int) -> str:
    try:
        return process.communicate(timeout=seconds + PATIENCE)[1].decode(errors="replace").strip()
    except subprocess.TimeoutExpired:
        process.kill()
        process.communicate()
        return "it did not end in time"


def _refusal(said: str) -> Refusal:
    if re.search(r"(?i)permission denied|not permitted|requires root|os error (1|5|13)\)", said):
        return Refusal("denied")
    first = said.partition("\n")[0].replace("Error: ", "")[:200]
    return Refusal("old" if "chrometrace" in said else "failed", first or "it gave no samples")


def _read(pid: int, file: Path) -> Round | None:
    """The times in the file count from py-spy's start, and the last of them is the moment when it was written."""
    with contextlib.suppress(OSError, ValueError):
        written, text = file.stat().st_mtime, file.read_bytes()
        file.unlink()
        events = [event for event in json.loads(text) if event["ph"] in "BE"]
        origin = written - max(event["ts"] for event in events) / 1e6
        return Round(pid, written, _threads(events, origin, _folder_of(pid)))
    return None


def _threads(events: Iterable[Any], origin: float, folder: str) -> tuple[tuple[Span, ...], ...]:
    """An event opens or closes one frame of one thread."""
    stacks: dict[int, list[tuple[str, int, str]]] = collections.defaultdict(list)
    spans: dict[int, list[Span]] = collections.defaultdict(list)
    changed: dict[int, float] = {}
    known: dict[Frames, Frames] = {}
    for event in events:
        thread, moment = event["tid"], origin + event["ts"] / 1e6
        stack = stacks[thread]
        if stack and moment > changed[thread]:
            frames = tuple(reversed(stack))
            spans[thread].append(Span(changed[thread], moment, known.setdefault(frames, frames)))
        changed[thread] = moment
        if event["ph"] == "B":
            file = event["args"]["filename"]
            file = file if file.startswith("<") else os.path.normpath(os.path.join(folder, file))
            function = event["name"].rpartition(".")[2]  # newer versions put its class first
            stack.append((sys.intern(file), event["args"].get("line") or 0, sys.intern(function)))
        else:
            del stack[-1:]
    return tuple(map(_whole, spans.values()))


def _whole(spans: Sequence[Span]) -> tuple[Span, ...]:
    """A stack that changes while it is read can come without its outer frames."""
    file, _, function = max(spans, key=lambda span: span.end - span.start).frames[-1]
    return tuple(span for span in spans if span.frames[-1][::2] == (file, function))


def _folder_of(pid: int) -> str:
    """Before Python 3.9 a script's own name is relative."""
    with contextlib.suppress(psutil.Error, OSError):
        return psutil.Process(pid).cwd()
    return ""
