"""Does for a trial what Landlock denies it, in a form that can be taken back. It never sees a read.

A new file is made and noted, to be removed afterwards. For an existing one the trial is handed a stand-in.
"""

from __future__ import annotations

import errno
import os
import re
import stat
from pathlib import Path
from typing import Sequence

from gpuwhy.probe.trial import file_log
from gpuwhy.probe.trial.redirect import WRITING, Redirector
from gpuwhy.tune.barrier.base import is_within
from gpuwhy.tune.barrier.linux import seccomp
from gpuwhy.tune.barrier.linux.seccomp import Call

_CURRENT_FOLDER = -100
_A_FOLDER, _FOLLOW = 0x200, 0x400
_NO_REPLACE = 1
_CHANGING = WRITING | os.O_CREAT | os.O_TRUNC
_THE_CALLERS = re.compile(r"/proc/|/dev/(fd/|std(in|out|err)$)")  # here they would name this process's files

# For each call: what it does, and the positions of each path that it takes, after that of its folder's descriptor.
_AT, _PLAIN = ((0, 1),), ((None, 0),)
_TWO_AT, _TWO_PLAIN = ((0, 1), (2, 3)), ((None, 0), (None, 1))
_FORMS: dict[str, tuple[str, Sequence[tuple[int | None, int | None]]]] = {
    **dict.fromkeys(("open", "creat"), ("open", _PLAIN)),
    "openat": ("open", _AT),
    "truncate": ("truncate", _PLAIN),
    "mkdir": ("make_folder", _PLAIN),
    "mkdirat": ("make_folder", _AT),
    **dict.fromkeys(("unlink", "rmdir"), ("remove", _PLAIN)),
    "unlinkat": ("remove", _AT),
    "rename": ("move", _TWO_PLAIN),
    **dict.fromkeys(("renameat", "renameat2"), ("move", _TWO_AT)),
    "link": ("link", _TWO_PLAIN),
    "linkat": ("link", _TWO_AT),
    "symlink": ("point", ((None, 1),)),
    "symlinkat": ("point", ((1, 2),)),
    # Landlock itself lets these through.
    **dict.fromkeys(("chmod", "chown", "utime", "utimes", "setxattr", "removexattr"), ("describe", _PLAIN)),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), ("describe", _PLAIN)),
    **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr"), ("describe", ((0, None),))),
    **dict.fromkeys(("fchmodat", "fchmodat2", "fchownat", "futimesat", "utimensat"), ("describe", _AT)),
    **dict.fromkeys(("setxattrat", "removexattrat"), ("describe", _AT)),
}
CALLS: dict[str, Sequence[seccomp.Test]] = {
    **dict.fromkeys(_FORMS, ()),
    "open": [(1, seccomp.HAS_BITS, _CHANGING)],
    "openat": [(2, seccomp.HAS_BITS, _CHANGING)],
}


class Broker:
    """Each method returns the call's result, or None to leave the call to the kernel, and so to Landlock."""

    def __init__(self, record: str) -> None:
        self._record, self._log = record, file_log.FileLog(record)
        self._redirector = Redirector(self._log)
        self.in_memory: set[str] = set()  # the names that the trial has made in /dev/shm

    def answer(self, call: Call) -> int | None:
        deed, positions = _FORMS[call.name]
        paths = [_path(call, *one) for one in positions]
        if deed != "describe" and any(map(_THE_CALLERS.match, paths)):
            return None
        if deed == "open" and self._is_new_memory(paths[0], deed):  # each tensor of each batch
            return None
        if deed != "describe":
            paths = [os.path.join(os.path.realpath(parent), name) for parent, name in map(os.path.split, paths)]
        if deed != "open" and all(self._is_new_memory(path, deed) or is_within(path, self._record) for path in paths):
            return None
        result: int | None = getattr(self, f"_{deed}")(call, *paths)
        return result

    def _is_new_memory(self, path: str, deed: str) -> bool:
        name = self._log.new_memory(path)
        if name and deed == "remove" and os.path.basename(path) == name and not os.path.isdir(path):
            self.in_memory.discard(name)
        elif name and not os.path.lexists(path) and os.path.basename(path) == name:
            self.in_memory.add(name)
        return bool(name)

    def _open(self, call: Call, path: str) -> int | None:
        first = 2 if call.name == "openat" else 1
        flags, mode = call.number(first), call.number(first + 1)
        if call.name == "creat":
            flags, mode = os.O_WRONLY | os.O_CREAT | os.O_TRUNC, flags
        path = path if flags & (os.O_NOFOLLOW | os.O_EXCL) else os.path.realpath(path)
        nameless = flags & os.O_TMPFILE == os.O_TMPFILE
        if not nameless and os.path.lexists(path) and not os.path.isfile(path) and not self._log.is_gone(path):
            return None
        if self._log.ignores(path) and "__pycache__" not in path:
            return None
        target = path if nameless else self._redirector.for_writing(path, flags)
        if target != path:
            flags = flags & ~os.O_EXCL | os.O_CREAT
        elif not nameless and self._log.protects(path):
            return None
        descriptor = os.open(target, flags, mode & ~_umask(call) if target == path else 0o600)
        try:
            return call.give(descriptor, flags)
        finally:
            os.close(descriptor)

    def _truncate(self, call: Call, path: str) -> int:
        os.truncate(self._redirector.for_writing(os.path.realpath(path), os.O_WRONLY), call.arguments[1])
        return 0

    def _make_folder(self, call: Call, path: str) -> int:
        if not self._redirector.makes_folder(path):
            os.mkdir(path, call.number(1 + (call.name == "mkdirat")) & ~_umask(call))
        return 0

    def _remove(self, call: Call, path: str) -> int:
        folder = call.name == "rmdir" or (call.name == "unlinkat" and bool(call.number(2) & _A_FOLDER))
        if not folder and os.path.isdir(path) and not os.path.islink(path):  # so some programs learn what it is
            raise OSError(errno.EISDIR, path)
        if not self._redirector.removes(path):
            (os.rmdir if folder else os.unlink)(path)
        return 0

    def _move(self, call: Call, source: str, target: str) -> int:
        flags = call.number(4) if call.name == "renameat2" else 0
        if flags & ~_NO_REPLACE:
            raise OSError(errno.EINVAL, source)
        if flags and os.path.lexists(target) and not self._log.is_gone(target):
            raise OSError(errno.EEXIST, target)
        if not self._redirector.moves(source, target):
            os.rename(source, target)
        return 0

    def _link(self, call: Call, source: str, target: str) -> int:
        if call.name == "linkat" and call.number(4) & _FOLLOW:
            source = os.path.realpath(source)
        if not self._redirector.links(source, target):
            os.link(source, target, follow_symlinks=False)
        return 0

    def _point(self, call: Call, path: str) -> int:
        if not self._redirector.makes_folder(path):
            os.symlink(call.text(0), path)
        return 0

    def _describe(self, call: Call, path: str) -> int | None:
        """An existing file keeps its times, owner and permissions."""
        path = re.sub(r"^(/proc/self|/dev(?=/fd/))", f"/proc/{call.pid}", path)
        parent, name = os.path.split(path)
        both = (os.path.realpath(path), os.path.join(os.path.realpath(parent), name))
        kept = [one for one in both if not one.startswith("/proc/") and self._log.protects(one)]
        if kept and stat.S_ISREG(os.lstat(kept[0]).st_mode):
            self._log.add(kept[0], file_log.KEPT)
        return 0 if kept else None


def _path(call: Call, folder: int | None, name: int | None) -> str:
    text = "" if name is None else call.text(name)
    if text.startswith("/"):
        return text.rstrip("/") or "/"
    descriptor = _CURRENT_FOLDER if folder is None else call.number(folder)
    if not text and descriptor == _CURRENT_FOLDER:
        raise OSError(errno.ENOENT, text)
    base = os.readlink(f"/proc/{call.pid}/" + ("cwd" if descriptor == _CURRENT_FOLDER else f"fd/{descriptor}"))
    return os.path.join("/", base, text).rstrip("/") or "/"


def _umask(call: Call) -> int:
    found = re.search(rb"Umask:\s*(\d+)", Path(f"/proc/{call.pid}/status").read_bytes())
    return int(found[1], 8) if found else 0o22
