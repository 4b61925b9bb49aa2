"""Lock files that keep jobs which start together from choosing the same GPU.

A claim is a lock on an empty file. It holds among users, and ends with its process however that ends.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
from typing import Container, Iterator

_held: dict[str, int] = {}


def claim(uuid: str) -> bool:
    """Locks the GPU. False if another process holds it; True also where no lock can be made."""
    if uuid in _held:
        return True
    try:
        descriptor = _open(os.path.join(tempfile.gettempdir(), "gpuwhy-" + re.sub(r"[^\w-]", "", uuid) + ".lock"))
    except OSError:
        return True
    try:
        _lock(descriptor)
    except OSError as error:
        os.close(descriptor)
        return not isinstance(error, (BlockingIOError, PermissionError))
    _held[uuid] = descriptor
    return True


def holds(uuid: str | None) -> bool:
    return uuid in _held


def keep_only(uuids: Container[str | None]) -> None:
    for uuid in [uuid for uuid in _held if uuid not in uuids]:
        os.close(_held.pop(uuid))


@contextlib.contextmanager
def undone_by_error() -> Iterator[None]:
    before = list(_held)
    try:
        yield
    except BaseException:
        keep_only(before)
        for uuid in before:
            claim(uuid)
        raise


def _open(path: str) -> int:
    """Linux refuses O_CREAT on another user's file in /tmp, even one that exists."""
    flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    with contextlib.suppress(FileExistsError):
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o644)
        if sys.platform != "win32":
            os.fchmod(descriptor, 0o644)  # whatever the umask
        return descriptor
    return os.open(path, flags)


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
