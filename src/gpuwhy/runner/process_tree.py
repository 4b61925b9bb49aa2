"""Signals and ends the job's own processes, and no others."""

from __future__ import annotations

import contextlib
import signal
import sys
import time
from typing import Iterable

import psutil

from gpuwhy.collect.system import program_of

SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish", "csh", "tcsh", "cmd", "powershell", "pwsh")
DRIVERS = ("make", "gmake", "just", "nmake")  # like a shell, these go on to the next command
LAUNCHERS = ("uv", "pixi", "timeout", "time")  # they wait for one command, and cannot pass SIGKILL on
GRACE = 10.0


def is_shell(process: psutil.Process) -> bool:
    return program_of(process) in SHELLS


def forward(pid: int, number: int) -> None:
    """Send a signal. A shell would not pass on a request to stop, so that goes to its command too."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if sys.platform == "win32":  # it has no signals for one process
            end([process, *process.children(recursive=True)])
            return
        stops = number in (signal.SIGINT, signal.SIGTERM) and is_shell(process) and not _traps(process, number)
        stops = stops or (number == signal.SIGKILL and program_of(process) in (*SHELLS, *DRIVERS, *LAUNCHERS))
        children = process.children() if stops else []
        process.send_signal(number)
        for child in children:
            forward(child.pid, number)


def _traps(shell: psutil.Process, number: int) -> bool:
    """Whether the script traps the signal, and so passes it on in its own way. Every shell catches SIGINT."""
    if number == signal.SIGINT:
        return False
    with contextlib.suppress(OSError, StopIteration), open(f"/proc/{shell.pid}/status") as status:
        caught = next(line for line in status if line.startswith("SigCgt:"))
        return bool(int(caught.split()[1], 16) >> (number - 1) & 1)
    return False


def end_scripts_above(pid: int, family: Iterable[psutil.Process]) -> None:
    """A script must not go on to its next command after a job that was cut short, nor clean up after it.

    A task that Slurm started is not below the script, but its `srun` is.
    """
    members, above = set(family), set()
    for process in members:
        with contextlib.suppress(psutil.Error):
            if process.pid == pid or program_of(process) == "srun":
                above.update(process.parents())
    for process in above & members:
        with contextlib.suppress(psutil.Error):
            if is_shell(process) or program_of(process) in DRIVERS:
                process.kill()


def end(processes: Iterable[psutil.Process]) -> None:
    """Terminate the processes, and kill those that stay."""
    alive = [process for process in processes if is_alive(process)]
    for action in ("terminate", "kill"):
        for process in alive:
            with contextlib.suppress(psutil.Error):
                getattr(process, action)()
        deadline = time.time() + 2
        while alive and time.time() < deadline:
            time.sleep(0.02)
            alive = [process for process in alive if is_alive(process)]


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
