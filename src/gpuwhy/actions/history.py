"""Which of the recorded changes belong to this project or environment, and how to reach the others."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from gpuwhy import shell, units
from gpuwhy.actions.journal import Entry, entries
from gpuwhy.collect.files import home_of
from gpuwhy.collect.install import InstallSurvey, find_python
from gpuwhy.collect.launch import collect_launch
from gpuwhy.errors import GpuwhyError
from gpuwhy.facts.machine import Shell
from gpuwhy.prose import capitalised

_SIGNS_OF_A_PROJECT = (".git", "pyproject.toml", "pixi.toml", "setup.py")
_MOST_NAMED = 5


def latest_here(python: str | None, config: str | None) -> Entry | None:
    """Packages belong to their environment, and a patch to its project: many projects may share one Python."""
    candidates = _available()
    if not candidates and not python:
        return None
    # The program that is found may only start the real one, as pyenv's does.
    install = InstallSurvey(find_python(python, os.environ), os.environ).result(home_of(os.environ))
    if python and install.error:
        raise GpuwhyError(f"cannot undo: {install.error}")
    project = _project_of(Path(os.path.realpath(os.curdir)))
    accelerate = collect_launch(os.environ, Path(config) if config else None).accelerate
    in_use = os.path.realpath(accelerate.config_file) if accelerate and accelerate.config_file else None

    def belongs(entry: Entry) -> bool:
        same_python = _is_of(entry, install.python)
        if entry.changes_packages:
            return same_python or (not python and project in _projects_of(entry))
        is_config = any(os.path.realpath(file.path) == in_use for file in entry.files)
        return (same_python or not python) and (is_config or project in _projects_of(entry))

    return next(filter(belongs, candidates), None)


def was_interrupted(python: str | None) -> bool:
    with suppress(OSError):  # there is no folder for records
        return any(not entry.finished and _is_of(entry, python) for entry in entries()[0])
    return False


def title_of(entry: Entry) -> str:
    what = f"the packages of {entry.python}" if entry.changes_packages else ", ".join(file.path for file in entry.files)
    return f"the change of {units.moment(entry.time)} to {what}"


def others(but: Entry | None, syntax: Shell) -> tuple[str, ...]:
    """A line for each other change that could be undone, and for each record that cannot be read."""
    rest = [entry for entry in _available() if not but or entry.name != but.name]
    lines = [f"You can also undo {title_of(entry)}: {_way_to(entry, syntax)}" for entry in rest[:_MOST_NAMED]]
    lines += [f"There are {len(rest) - _MOST_NAMED} older ones."] if rest[_MOST_NAMED:] else []
    return (*lines, *(f"{capitalised(fault)}." for fault in entries()[1]))


def _available() -> list[Entry]:
    """Nothing is brought back into an environment or a folder that was deleted."""

    def is_there(entry: Entry) -> bool:
        folders = (os.path.dirname(file.path) for file in entry.files)
        return (entry.changes_packages and os.path.lexists(entry.python)) or any(map(os.path.isdir, folders))

    return list(filter(is_there, entries()[0]))


def _way_to(entry: Entry, syntax: Shell) -> str:
    if entry.changes_packages and os.path.lexists(entry.python):
        return f"`{shell.command(('gpuwhy', 'fix', '--undo', '--python', entry.python), syntax)}`"
    return f"`gpuwhy fix --undo` in {os.path.dirname(entry.files[0].path)}"


def _is_of(entry: Entry, python: str | None) -> bool:
    """python and python3 share a folder. The programs themselves may be links to one Python for all environments."""
    return bool(python and entry.python) and _real_folder(python or "") == _real_folder(entry.python)


def _real_folder(path: str) -> Path:
    return Path(os.path.realpath(os.path.dirname(path)))


def _projects_of(entry: Entry) -> set[Path]:
    folders = [_real_folder(file.path) for file in entry.files]
    if entry.changes_packages:  # an environment may lie within its project
        return {*map(_project_of, folders), *filter(None, [_marked(_real_folder(entry.python))])}
    return set(map(_project_of, [*folders, *([Path(os.path.realpath(entry.folder))] if entry.folder else [])]))


def _project_of(folder: Path) -> Path:
    return _marked(folder) or folder


def _marked(folder: Path) -> Path | None:
    """A repository of settings in the home folder does not make one project of everything below it."""
    home = Path(os.path.realpath(home_of(os.environ)))
    above = (one for one in (folder, *folder.parents) if one != home and one not in home.parents)
    return next((one for one in above if any(os.path.exists(one / sign) for sign in _SIGNS_OF_A_PROJECT)), None)
