"""The variables and the Accelerate config that a job started from this shell would get."""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import Mapping

from gpuwhy.collect import accelerate
from gpuwhy.collect.files import bytes_of, children, home_of
from gpuwhy.decoding import decode
from gpuwhy.facts.launch import VARIABLES, Launch, Setting
from gpuwhy.location import Location

_PROFILES = (".bashrc", ".zshrc", ".bash_profile", ".profile", ".zprofile", ".zshenv")


def collect_launch(environ: Mapping[str, str], config: Path | None = None) -> Launch:
    launcher = accelerate.read_config(config) if config else accelerate.from_default_config(environ)
    return Launch(shell_settings(environ), None, launcher)


def shell_settings(environ: Mapping[str, str]) -> dict[str, Setting]:
    return {name: _setting(name, environ) for name in VARIABLES if name in environ}


def _setting(name: str, environ: Mapping[str, str]) -> Setting:
    """An inherited variable, with the line of a start-up file that gives it this very value, if there is one."""
    files = [home_of(environ) / profile for profile in _PROFILES]
    files += children(Path(environ["CONDA_PREFIX"], "etc/conda/activate.d")) if environ.get("CONDA_PREFIX") else []
    files += [Path(environ["VIRTUAL_ENV"], "bin/activate")] if environ.get("VIRTUAL_ENV") else []
    for file in (*files, Path("/etc/environment")):
        for number, line in enumerate(re.split(r"\r\n|\r|\n", decode(bytes_of(file))), 1):
            if name in line and _assigns(line, f"{name}={environ[name]}"):
                return Setting(environ[name], "shell", Location(str(file), number, line.strip()))
    return Setting(environ[name], "shell")


def _assigns(line: str, assignment: str) -> bool:
    try:
        words = shlex.split(line, comments=True)
    except ValueError:
        return False
    return words == [assignment] or (words[:1] == ["export"] and assignment in words)
