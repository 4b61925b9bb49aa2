"""Ends all the processes of a trial. They are killed outright: a job that sees Ctrl-C saves a checkpoint."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time

import psutil

from gpuwhy.probe import names
from gpuwhy.runner.process_tree import is_alive

CLEANERS = ("resource_tracker", "torch_shm_manager")  # they free shared memory once the others are gone, and leave
CLEANING, PATIENCE = 1.0, 30.0  # seconds; a process may be held up in a driver
POLL = 0.01


def adopt_orphans() -> None:
    """Then no process can leave the family, however it was started."""
    if sys.platform == "linux":
        from gpuwhy.tune.barrier.linux import libc

        with contextlib.suppress(OSError):
            libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)


def members(record: str) -> list[psutil.Process]:
    """Parents first, so that no script goes on to its next command. Call in the keeper, which starts nothing else."""
    found = psutil.Process().children(recursive=True)
    if sys.platform == "darwin":  # there an orphan is known only by its variables
        found += (process for process in psutil.process_iter() if _record_of(process) == record)
    return [process for process in found if is_alive(process) and not _is_our_console(process)]


def end(child: subprocess.Popen[bytes], record: str, known: list[psutil.Process]) -> None:
    began = time.monotonic()
    while (alive := [*filter(is_alive, known), *members(record)]) and time.monotonic() < began + PATIENCE:
        for process in alive:
            with contextlib.suppress(psutil.Error, OSError):
                if time.monotonic() > began + CLEANING or not _is_cleaner(process):
                    process.kill()
        time.sleep(POLL)
    child.poll()
    if sys.platform != "win32":
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _record_of(process: psutil.Process) -> str | None:
    with contextlib.suppress(psutil.Error, OSError):
        return process.environ().get(names.RECORD_VARIABLE)
    return None


def _is_our_console(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error, OSError):
        return sys.platform == "win32" and process.name().lower() == "conhost.exe"
    return False


def _is_cleaner(process: psutil.Process) -> bool:
    return any(name in word for word in process.cmdline() for name in CLEANERS)
