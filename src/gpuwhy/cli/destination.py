"""The file of `-o`. A report takes the place of nothing but an earlier one."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import stat
import sys
import time
from typing import BinaryIO, TextIO

from gpuwhy.errors import GpuwhyError

LARGEST_REPORT = 32 << 20
PATIENCE = 2.0  # seconds


def check(path: str) -> None:
    """Before any work is done. A missing folder is no reason to refuse: the job may make it."""
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return
    if stat.S_ISDIR(mode):
        raise GpuwhyError(f"-o {path} is a folder. Name a file, such as {os.path.join(path, 'report.txt')}.")
    if is_stream(path) or own_stream(path):
        return
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if stat.S_ISREG(mode) and _is_ours(file):
            return
    raise GpuwhyError(
        f"the report would overwrite {path}, which is not a report as gpuwhy left it. Give -o another file."
    )


def is_stream(path: str) -> bool:
    """A terminal, a pipe, /dev/null, or a descriptor that the shell has opened. A disk's device is none."""
    with contextlib.suppress(OSError):
        mode = os.stat(path).st_mode
        return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode) or bool(re.fullmatch(r"/(?:dev|proc/self)/fd/\d+", path))
    return False


def own_stream(path: str) -> TextIO | None:
    """With `-o /dev/stdout >> log`, opening the path would empty the log."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(path)
            if status.st_ino and os.path.samestat(status, os.fstat(stream.fileno())):  # Windows numbers no devices
                return stream
    return None


def store(path: str, data: bytes) -> str:
    """Return where it went: beside the path, if something else has come to lie there."""
    stem, ending = os.path.splitext(path)
    places = itertools.chain([path], (f"{stem}-{number}{ending}" for number in itertools.count(1)))
    return next(place for place in places if _written(place, data, replaces=place == path))


def _written(path: str, data: bytes, replaces: bool) -> bool:
    """The file is judged and written through one descriptor, and keeps its links, owner and permissions."""
    flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0) | (0 if replaces else os.O_EXCL)
    try:
        descriptor = os.open(path, flags, 0o666)
    except (FileExistsError, IsADirectoryError):
        return False
    with open(descriptor, "r+b", buffering=0) as file:
        _lock(descriptor)
        if not (stat.S_ISREG(os.fstat(descriptor).st_mode) and _is_ours(file)):
            return False
        file.seek(0)
        try:
            file.truncate()
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(0)  # half a report would be refused the next time
            raise
    return True


def _lock(descriptor: int) -> None:
    """The tasks of one job may all write to the same file. Whoever holds it for longer is no task of gpuwhy's."""
    if sys.platform != "win32":
        import fcntl

        deadline = time.monotonic() + PATIENCE
        with contextlib.suppress(OSError):  # a file system without locks
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return
                time.sleep(0.01)


def _is_ours(file: BinaryIO) -> bool:
    from gpuwhy.render.recognition import is_report

    if os.fstat(file.fileno()).st_size > LARGEST_REPORT:
        return False
    data = file.read()
    return not data or is_report(data.decode(errors="replace"))
