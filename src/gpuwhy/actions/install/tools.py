"""Finds an installer's program, and runs its read-only commands."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Mapping, Sequence

from gpuwhy.actions.install.plan import NoPlanError

# A shell knows conda and mamba as functions or batch files, which a program cannot start.
_VARIABLES = {"conda": "CONDA_EXE", "mamba": "MAMBA_EXE", "micromamba": "MAMBA_EXE", "pixi": "PIXI_EXE"}
_MOST_LINES = 25
# As pip, uv, Poetry and conda say it. pip's earlier retries may yet succeed.
_UNREACHED = re.compile(
    r"Retrying \(Retry\(total=0|error sending request|All attempts to connect to|HTTP 000 CONNECTION FAILED"
)


def program(name: str) -> str:
    named = os.environ.get(_VARIABLES.get(name, ""), "")
    if Path(named).stem == name and os.path.isfile(named):
        return named
    if not shutil.which(name):
        raise NoPlanError(f"{name} manages this environment, and is not on the PATH.")
    return name


def environment(*without: str, **more: str) -> dict[str, str]:
    return {**{name: value for name, value in os.environ.items() if name not in without}, **more}


def ask(
    step: Sequence[str], folder: Path | None = None, environ: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a command that changes nothing, and returns its output."""
    plain = {
        name: value for name, value in (environ or os.environ).items() if "FORCE" not in name or "COLOR" not in name
    }
    try:
        done = subprocess.run(
            step,
            cwd=folder,
            env={**plain, "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise NoPlanError(f"{step[0]} cannot be started: {error.strerror}.") from error
    if done.returncode:
        lines = [line.rstrip() for line in f"{done.stdout}\n{done.stderr}".splitlines() if line.strip()]
        unreached = [line for line in lines if _UNREACHED.search(line)]
        if unreached:  # pip goes on to speak of conflicts
            raise NoPlanError(
                "The installer cannot reach its index. Check the network, or set a proxy:", unreached[-1:]
            )
        raise NoPlanError("The installer finds no way to do it:", lines[-_MOST_LINES:])
    return done
