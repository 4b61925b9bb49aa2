"""Commands that the probe cannot follow. A trial there would never be stopped, and may be outside the barrier."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Sequence

import psutil

from gpuwhy.errors import GpuwhyError
from gpuwhy.runner.command import BOOT

ELSEWHERE = ("srun", "sbatch", "docker", "podman", "ssh", "sudo")
_PYTHON = re.compile(r"python[\d.]*w?")
_ISOLATING = re.compile(r"-[bBdiOqsuvx]*[IES][a-zA-Z]*")


def require_reachable(command: Sequence[str]) -> None:
    """Each word before the script may be the program, as after `env` or `nohup`."""
    for index, word in enumerate(command):
        if word.endswith((".py", ".sh")) or word in ("-m", "-c"):
            return
        _refuse(_escape(command[index:]))


def require_reached(processes: Sequence[psutil.Process]) -> None:
    """What a Python with the probe starts is that job's own business, as a compiler's helpers are."""
    covered: set[int] = set()
    for process in processes:  # parents come first
        with contextlib.suppress(psutil.Error, OSError):
            words = process.cmdline()
            if process.ppid() in covered:
                covered.add(process.pid)
            elif words:
                _refuse(_escape(words))
                if _PYTHON.fullmatch(_program(words)) and _has_probe(process) and not _switches(words):
                    covered.add(process.pid)


def _has_probe(process: psutil.Process) -> bool:
    variables = process.environ()  # empty for a moment while it starts
    if variables and BOOT not in variables.get("PYTHONPATH", "").split(os.pathsep):
        _refuse("the command replaces PYTHONPATH. Have it add to the variable instead: PYTHONPATH=.:$PYTHONPATH")
    return bool(variables)


def _program(words: Sequence[str]) -> str:
    return re.sub(r"\.exe$", "", os.path.basename(words[0]).lower())


def _switches(words: Sequence[str]) -> list[str]:
    """Those that keep the probe out."""
    options = next((words[1:end] for end, word in enumerate(words) if end and not word.startswith("-")), words[1:])
    return [word for word in options if _ISOLATING.fullmatch(word)]


def _escape(words: Sequence[str]) -> str | None:
    program = _program(words)
    if program in ELSEWHERE:
        return f"{program} starts the job where gpuwhy cannot follow. Run gpuwhy tune inside it, just before python"
    # A tool's own Python is often isolated, and passes the variables on to the job.
    script = next((word for word in words[1:] if not word.startswith("-")), "")
    if _PYTHON.fullmatch(program) and _switches(words) and script.endswith(".py"):
        return f"python {_switches(words)[0]} keeps gpuwhy out. Leave that switch away while you tune"
    return None


def _refuse(reason: str | None) -> None:
    if reason:
        raise GpuwhyError(f"a trial of this command could be neither measured nor stopped: {reason}.")
