"""What to start, and the environment that carries the probe into it."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
from pathlib import Path
from typing import Mapping, Sequence

from gpuwhy.collect.pythons import python_on_path
from gpuwhy.errors import GpuwhyError
from gpuwhy.probe import names
from gpuwhy.shell import quote_here

BOOT = str(Path(names.__file__).with_name("boot"))
NOT_RUNNABLE, NOT_FOUND = 126, 127


def resolve(words: Sequence[str]) -> list[str]:
    """The command to start. A script gets the Python that typing `python` would give, unless only ours has torch."""
    program = words[0]
    if program.lower().endswith(".ipynb"):
        export = f"jupyter nbconvert --to script {quote_here(program)}"
        raise GpuwhyError(f"{program} is a notebook. Export it first, with: {export}")
    is_script = program.lower().endswith((".py", ".pyw"))
    if is_script and os.path.isfile(program) and not (os.sep in program and _has_own_python(program)):
        return [script_python(), *words]
    found = shutil.which(program)
    if found:
        # Windows itself looks in this Python's folder before the PATH, and finds no batch files.
        return [found if sys.platform == "win32" else program, *words[1:]]
    if os.path.exists(program) and (os.sep in program or os.path.isdir(program)):
        raise GpuwhyError(f"{program} is not a program that can be run", NOT_RUNNABLE)
    raise GpuwhyError(f"{program}: {'no such file' if is_script else 'command not found'}{_hint(program)}", NOT_FOUND)


def _has_own_python(script: str) -> bool:
    try:
        with open(script, "rb") as file:
            return sys.platform != "win32" and os.access(script, os.X_OK) and file.read(2) == b"#!"
    except OSError:
        return False


def _hint(program: str) -> str:
    if "=" in program:
        return ". Put variables before gpuwhy: NAME=VALUE gpuwhy run ..."
    if " " in program:
        return ". Give the command as separate words, without quotes around the whole."
    return f". Did you mean ./{program}?" if os.path.isfile(program) else ""


def own_python_has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def script_python() -> str:
    activated = any(name in os.environ for name in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    if not activated and own_python_has_torch():
        return sys.executable
    return python_on_path(os.environ) or sys.executable


def probe_variables(environ: Mapping[str, str], record: Path, steps: int | None) -> dict[str, str]:
    paths = [BOOT, *filter(None, [environ.get("PYTHONPATH")])]
    limit = {names.STEPS_VARIABLE: str(steps or "")} if steps or names.STEPS_VARIABLE in environ else {}
    alone = {names.NO_PATH_VARIABLE: "1"} if len(paths) == 1 else {}
    return {"PYTHONPATH": os.pathsep.join(paths), names.RECORD_VARIABLE: str(record), **limit, **alone}
