"""What a trial without an overlay gets, instead of changing a file that was there before it.

Writes go to a stand-in, and a removal is only pretended. Each path is a real one. A method that returns True has dealt
with the call; after False, the call is harmless and must still be made.
"""

from __future__ import annotations

import os

from .ledger import COPIED, GONE, KEPT, MADE, Ledger

WRITING = os.O_WRONLY | os.O_RDWR
_OF_A_DATABASE = ("journal", "wal", "shm")


class Diversion:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def for_writing(self, path: str, flags: int) -> str:
        """What to open in its place."""
        ledger = self._ledger
        afresh = ledger.is_gone(path)
        if not (os.path.isfile(path) and ledger.protects(path)) and not self._is_journal(path):
            if flags & os.O_CREAT:
                ledger.made(path)
            return path
        if flags & os.O_EXCL and os.path.lexists(path) and not afresh:
            return path  # which fails
        stand_in = ledger.stand_in(path)
        if os.path.lexists(path):
            ledger.note(path, KEPT)
        if afresh or not os.path.exists(stand_in):
            ledger.forget(path, GONE)
            if afresh or flags & os.O_TRUNC or not os.path.lexists(path):
                open(stand_in, "wb").close()
            else:
                ledger.note(path, COPIED)
                _copy(path, stand_in)
        return stand_in

    def _is_journal(self, path: str) -> bool:
        """SQLite would play a stand-in's journal into the real database, were it to find one beside that."""
        database, _, ending = path.rpartition("-")
        return ending in _OF_A_DATABASE and self._ledger.has(database, KEPT)

    def current(self, path: str) -> str:
        stand_in = self._ledger.stand_in(path)
        return stand_in if os.path.exists(stand_in) else path

    def removes(self, path: str) -> bool:
        ledger = self._ledger
        if ledger.protects(path):
            ledger.note(path, KEPT)
        elif not self._is_journal(path) and not (ledger.has(path, MADE) and self._holds_only_the_gone(path)):
            return False
        ledger.note(path, GONE)
        return True

    def _holds_only_the_gone(self, folder: str) -> bool:
        inside = os.listdir(folder) if os.path.isdir(folder) and not os.path.islink(folder) else ()
        return bool(inside) and all(self._ledger.is_gone(os.path.join(folder, name)) for name in inside)

    def moves(self, source: str, target: str) -> bool:
        ledger = self._ledger
        if not os.path.lexists(source):
            return False
        if not ledger.protects(source) and not ledger.protects(target):
            self._take_along(source, target)
            return False
        if os.path.isdir(source) and not os.path.islink(source):
            ledger.note(source if ledger.protects(source) else target, KEPT)
            ledger.note(source, GONE)
            return True
        self._put(source, target)
        if not self.removes(source):
            os.unlink(source)
        return True

    def _take_along(self, source: str, target: str) -> None:
        self._ledger.made(target)
        for parent, folders, files in () if os.path.islink(source) else os.walk(source):
            for path in (os.path.join(parent, name) for name in (*folders, *files)):
                if not self._ledger.protects(path):
                    self._ledger.made(target + path[len(source) :])

    def _put(self, source: str, target: str) -> None:
        """A link at the target is replaced by a move, so nothing may be written through it."""
        if os.path.islink(target) and self._ledger.protects(target):
            self._ledger.note(target, KEPT)
        elif os.path.isfile(source):
            if os.path.islink(target):
                os.unlink(target)
            _copy(self.current(source), self.for_writing(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))

    def links(self, source: str, target: str) -> bool:
        """A second name for a protected file would let the job write to it."""
        if self._ledger.is_gone(target) or (self._ledger.protects(source) and not os.path.lexists(target)):
            self._put(source, target)
            return True
        self._ledger.made(target)
        return False

    def makes_folder(self, path: str) -> bool:
        """Or a symbolic link. One that was only said to be removed is still there."""
        if os.path.lexists(path) and self._ledger.is_gone(path):
            self._ledger.forget(path, GONE)
            return True
        self._ledger.made(path)
        return False


def _copy(source: str, target: str) -> None:
    import shutil

    shutil.copyfile(source, target)
