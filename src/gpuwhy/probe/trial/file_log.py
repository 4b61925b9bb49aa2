"""Which paths a trial made, and which it would have changed. All its processes share this, as a folder of small files.

A trial that has an overlay needs none.
"""

from __future__ import annotations

import contextlib
import json
import os
import zlib

from .. import names

# What became of a path.
MADE = "made"
KEPT = "kept"  # it was there before, and was kept from being overwritten or removed
GONE = "gone"  # as far as the job knows
COPIED = "copied"  # its shadow file began as a copy

_SYSTEM = ("/proc/", "/sys/")
_MEMORY = "/dev/shm/"
_BEGINNING = "beginning.json"


def begin(record: str, shared: list[str]) -> None:
    """`shared` are files that the trial may write to."""
    folder = os.path.join(record, names.FILE_LOG_FOLDER)
    os.mkdir(folder)
    with open(os.path.join(folder, _BEGINNING), "w", encoding="ascii") as file:
        json.dump({"shared": shared, "memory": os.listdir(_MEMORY) if os.path.isdir(_MEMORY) else []}, file)


def paths(record: str, fate: str) -> set[str]:
    folder, found = os.path.join(record, names.FILE_LOG_FOLDER), set()
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        if name.partition(".")[2] == fate:
            # One that the kill cut short was written before its path was touched.
            with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, name), "rb") as file:
                found.add(json.load(file))
    return found


class FileLog:
    def __init__(self, record: str) -> None:
        self._record = os.path.realpath(record) + os.sep
        self._folder = self._record + names.FILE_LOG_FOLDER
        with open(os.path.join(self._folder, _BEGINNING), "rb") as file:
            beginning = json.load(file)
        self._shared, self._memory = set(beginning["shared"]), set(beginning["memory"])

    def ignores(self, path: str) -> bool:
        """gpuwhy's own files, Python's cache, and shared memory."""
        if path.startswith((self._record, *_SYSTEM)) or path in self._shared:
            return True
        return "__pycache__" in path.split(os.sep) or bool(self.new_memory(path))

    def new_memory(self, path: str) -> str | None:
        """The name in /dev/shm that it has or lies under, unless that was there before the trial."""
        name = path[len(_MEMORY) :].partition("/")[0] if path.startswith(_MEMORY) and "/../" not in path else None
        return None if name in self._memory else name

    def protects(self, path: str) -> bool:
        """Devices and pipes hold nothing to lose."""
        stored = os.path.isfile(path) or os.path.isdir(path) or os.path.islink(path)
        return stored and not self.ignores(path) and not self.has(path, MADE)

    def is_gone(self, path: str) -> bool:
        return self.has(path, GONE)

    def made(self, path: str) -> None:
        """Call before making it."""
        if not self.ignores(path) and not os.path.lexists(path):
            self.add(path, MADE)

    def has(self, path: str, fate: str) -> bool:
        return os.path.exists(self._entry(path, fate))

    def add(self, path: str, fate: str) -> None:
        if not self.has(path, fate):
            with open(self._entry(path, fate), "w", encoding="ascii") as file:
                json.dump(path, file)

    def discard(self, path: str, fate: str) -> None:
        if self.has(path, fate):
            with contextlib.suppress(OSError):
                os.unlink(self._entry(path, fate))

    def shadow_of(self, path: str) -> str:
        """Where writes to a protected file go."""
        return self._entry(path, "written-" + os.path.basename(path)[-40:])  # some writers go by the ending

    def _entry(self, path: str, kind: str) -> str:
        data = os.fsencode(os.path.normcase(path))
        return os.path.join(self._folder, f"{zlib.crc32(data):08x}{zlib.crc32(data[::-1]):08x}.{kind}")
