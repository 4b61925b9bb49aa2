"""The files of a record that gpuwhy itself writes. A failure to write costs the report, and nothing else."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any, Mapping, Sequence

from gpuwhy import frameworks
from gpuwhy.probe import names
from gpuwhy.probe.environment import task_mark
from gpuwhy.probe.journal import HOST, encode
from gpuwhy.probe.secrets import Secrets
from gpuwhy.probe.secrets.commands import for_record
from gpuwhy.record import store
from gpuwhy.version import __version__

SUPERVISOR_FILE = store.SUPERVISOR_FILE


class Writer:
    def __init__(self, folder: Path, command: tuple[str, ...] = ()) -> None:
        self.folder = folder
        self.command = command  # whole; the record keeps only the values that are known to be harmless
        self.failure: str | None = None

    @classmethod
    def begin(cls, folder: Path, command: Sequence[str]) -> Writer:
        store.write_json(folder / names.WATCH_FILE, frameworks.watch_list())
        if mark := task_mark():  # a task that dies before it imports torch still belongs to its job
            (folder / mark).touch()
        outlined = outline(command)
        typed = () if _has_inline_code(command) else (_as_typed(command[0]), *command[1:])
        manifest = {
            "format": names.FORMAT,
            "gpuwhy": __version__,
            "started": time.time(),
            "command": outlined,
            "repeatable": None if "..." in outlined else [_as_typed(command[0]), *command[1:]],
            "typed": for_record(typed) if typed else None,
            "shell_script": _shell_script(command),
            "host": HOST,
            # Enough to tell that two runs' arguments differ, and too short to give one away.
            "arguments": zlib.crc32(ascii(list(command[1:])).encode()) & 0xFFFF,
        }
        store.write_json(folder / store.MANIFEST, {**Secrets.here().in_data(manifest), "name": folder.name})
        return cls(folder, typed)

    def add(self, event: str, **fields: Any) -> None:
        path, size = self.folder / SUPERVISOR_FILE, None
        try:
            with open(path, "ab") as file:
                size = file.tell()
                file.write(encode({"event": event, **fields}))
        except OSError as error:
            self.failure = error.strerror
            if size is not None:  # a part of a line would spoil the next one too
                with contextlib.suppress(OSError):
                    os.truncate(path, size)


def open_record(parent: str | None, command: Sequence[str], environ: Mapping[str, str]) -> tuple[Writer | None, str]:
    """Return the writer, and what the user must be told if things are not as they asked."""
    place = f" in {parent}" if parent else ""
    try:
        place = place or f" in {store.home()}"
        return _begin(parent, command, environ), _outer_limit(environ)
    except OSError as error:
        trouble = f"cannot write a record{place}: {error.strerror or error}."
    try:
        writer = _begin(tempfile.gettempdir(), command, environ)
    except OSError:
        return None, f"{trouble} The job runs unwatched, and there will be no report."
    return writer, f"{trouble} It goes to {writer.folder} instead."


def _begin(parent: str | None, command: Sequence[str], environ: Mapping[str, str]) -> Writer:
    folder = store.create(parent, environ)
    try:
        writer = Writer.begin(folder, command)
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)  # nothing would ever find it again
        raise
    if environ.get(names.RECORD_VARIABLE):  # a gpuwhy around this one sees no more of the job
        Writer(Path(environ[names.RECORD_VARIABLE])).add("nested", record=str(folder))
    return writer


def _outer_limit(environ: Mapping[str, str]) -> str:
    limited = environ.get(names.RECORD_VARIABLE) and environ.get(names.STEPS_VARIABLE)
    return "this gpuwhy runs inside another, whose limit on the steps does not reach the job." if limited else ""


def _has_inline_code(command: Sequence[str]) -> bool:
    """The filter cannot tell the secrets in the text of `python -c` or `bash -c`."""
    switches = itertools.takewhile(lambda word: word.startswith("-"), command[1:])
    return any(re.fullmatch(r"-[A-Za-z]{0,3}c", word) for word in switches)


def _shell_script(command: Sequence[str]) -> str | None:
    scripts = (word for word in command if word.lower().endswith((".sh", ".bash", ".zsh", ".bat", ".cmd", ".ps1")))
    return next((os.path.abspath(word) for word in scripts if os.path.isfile(word)), None)


def _as_typed(program: str) -> str:
    name = os.path.basename(program)
    return name if shutil.which(name) == program else program


def outline(command: Sequence[str]) -> list[str]:
    """The program, its script and Python's own switches. Any other word becomes `...`, for reports that are shared."""
    kept = [os.path.basename(word) for word in command[:1]]
    for before, word in zip(command, command[1:]):
        script = word.endswith((".py", ".sh")) and os.path.isfile(word)
        plain = re.fullmatch(r"-[bBdEiIOqsSuvmc]{1,4}", word) or (before, word) == (command[0], "launch")
        if script or plain:
            kept.append(os.path.basename(word))
        elif kept[-1] != "...":
            kept.append("...")
    return kept
