"""Copy-on-write for a trial that has no overlay file system: files that were there before it stay as they are.

A write goes to a shadow file, and a removal is only logged. All paths are resolved ones. A method that returns True has
dealt with the call; after False, the call is harmless and must still be made.
"""

from __future__ import annotations

import os

from .file_log import COPIED, GONE, KEPT, MADE, FileLog

WRITING = os.O_WRONLY | os.O_RDWR
_OF_A_DATABASE = ("journal", "wal", "shm")


class Redirector:
    def __init__(self, log: FileLog) -> None:
        self._log = log

    def for_writing(self, path: str, flags: int) -> str:
        """What to open in its place."""
        log = self._log
        afresh = log.is_gone(path)
        if not (os.path.isfile(path) and log.protects(path)) and not self._is_journal(path):
            if flags & os.O_CREAT:
                log.made(path)
            return path
        if flags & os.O_EXCL and os.path.lexists(path) and not afresh:
            return path  # which fails
        shadow = log.shadow_of(path)
        if os.path.lexists(path):
            log.add(path, KEPT)
        if afresh or not os.path.exists(shadow):
            log.discard(path, GONE)
            if afresh or flags & os.O_TRUNC or not os.path.lexists(path):
                open(shadow, "wb").close()
            else:
                log.add(path, COPIED)
                _copy(path, shadow)
        return shadow

    def _is_journal(self, path: str) -> bool:
        """SQLite would play a shadow file's journal into the real database, were it to find one beside that."""
        database, _, ending = path.rpartition("-")
        return ending in _OF_A_DATABASE and self._log.has(database, KEPT)

    def current(self, path: str) -> str:
        shadow = self._log.shadow_of(path)
        return shadow if os.path.exists(shadow) else path

    def removes(self, path: str) -> bool:
        log = self._log
        if log.protects(path):
            log.add(path, KEPT)
        elif not self._is_journal(path) and not (log.has(path, MADE) and self._holds_only_removed(path)):
            return False
        log.add(path, GONE)
        return True

    def _holds_only_removed(self, folder: str) -> bool:
        inside = os.listdir(folder) if os.path.isdir(folder) and not os.path.islink(folder) else ()
        return bool(inside) and all(self._log.is_gone(os.path.join(folder, name)) for name in inside)

    def moves(self, source: str, target: str) -> bool:
        log = self._log
        if not os.path.lexists(source):
            return False
        if not log.protects(source) and not log.protects(target):
            self._log_moved(source, target)
            return False
        if os.path.isdir(source) and not os.path.islink(source):
            log.add(source if log.protects(source) else target, KEPT)
            log.add(source, GONE)
            return True
        self._put(source, target)
        if not self.removes(source):
            os.unlink(source)
        return True

    def _log_moved(self, source: str, target: str) -> None:
        self._log.made(target)
        for parent, folders, files in () if os.path.islink(source) else os.walk(source):
            for path in (os.path.join(parent, name) for name in (*folders, *files)):
                if not self._log.protects(path):
                    self._log.made(target + path[len(source) :])

    def _put(self, source: str, target: str) -> None:
        """A link at the target is replaced by a move, so nothing may be written through it."""
        if os.path.islink(target) and self._log.protects(target):
            self._log.add(target, KEPT)
        elif os.path.isfile(source):
            if os.path.islink(target):
                os.unlink(target)
            _copy(self.current(source), self.for_writing(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))

    def links(self, source: str, target: str) -> bool:
        """A second name for a protected file would let the job write to it."""
        if self._log.is_gone(target) or (self._log.protects(source) and not os.path.lexists(target)):
            self._put(source, target)
            return True
        self._log.made(target)
        return False

    def makes_folder(self, path: str) -> bool:
        """Or a symbolic link. One that was only said to be removed is still there."""
        if os.path.lexists(path) and self._log.is_gone(path):
            self._log.discard(path, GONE)
            return True
        self._log.made(path)
        return False


def _copy(source: str, target: str) -> None:
    import shutil

    shutil.copyfile(source, target)
