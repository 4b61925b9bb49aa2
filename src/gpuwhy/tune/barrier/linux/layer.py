"""The folder that takes all of a trial's writes. It has the shape of the whole file system, and becomes its root.

A user may not lay an overlay over a folder that has a mount below it. Such a folder, as `/` always is, is rebuilt in
the layer entry by entry. Any other gets an overlay, whose upper part is its place in the layer.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from pathlib import Path
from typing import Collection, Iterable, Literal

from gpuwhy.tune.barrier.base import Effects, Terms, entries, is_large, is_within
from gpuwhy.tune.barrier.linux.mounts import Mount, mount_of

How = Literal["overlay", "read-only", "through"]

SHARED_MEMORY = "/dev/shm"
_THE_KERNELS = ("/dev", "/proc", "/sys")
_PROGRAMS = ("/usr", "/etc", "/lib", "/lib64", "/bin", "/sbin", "/boot", "/snap", "/nix")
LARGEST_COPY, ALL_COPIES = 16 << 20, 256 << 20  # of the files in a folder that is rebuilt; others are read-only
MOST_OVERLAYS = 2000
DEPTH, MOST_LOOKS = 3, 3000  # of the search for folders that the user may write to, in those of other owners


class Layer:
    def __init__(self, folder: str, table: dict[str, Mount], also_split: Collection[str] = ()) -> None:
        self.folder, self._table = folder, table
        self.steps: dict[str, How] = {}  # what to mount at each path, parents first
        self._split = {str(parent) for place in (*table, *also_split) for parent in Path(place).parents} | {"/"}
        self._rebuilt: set[str] = set()  # the files, links and folders that are there before the trial
        self._room, self._overlays = ALL_COPIES, 0
        self._cover("/")
        os.makedirs(folder + SHARED_MEMORY, exist_ok=True)
        for entry in entries(SHARED_MEMORY):
            with contextlib.suppress(OSError):
                self._cover(entry.path)

    def _cover(self, path: str) -> None:
        ours = self.folder + path
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(path), ours)
        elif stat.S_ISDIR(mode):
            os.makedirs(ours, exist_ok=True)
            self._cover_folder(path)
        elif stat.S_ISREG(mode) and self._is_worth_copying(path):
            shutil.copy2(path, ours)
        elif not stat.S_ISSOCK(mode):
            open(ours, "x").close()
            self.steps[path] = "read-only"
        self._rebuilt.add(path)

    def _cover_folder(self, path: str) -> None:
        if path in _THE_KERNELS:
            self.steps[path] = "through"
        elif path in self._split:
            # A folder may be closed to listing, and still let the user pass.
            known = {place for place in (*self._split, *self._table) if place != "/" and os.path.dirname(place) == path}
            for inner in sorted(known | {entry.path for entry in entries(path)}):
                with contextlib.suppress(OSError):  # it has gone, or is not this user's to see
                    self._cover(inner)
        elif os.access(path, os.X_OK):
            mount = mount_of(path, self._table)
            if mount.kind != "autofs":  # whatever it mounted later would be writable
                self._overlays += not mount.read_only
                self.steps[path] = "read-only" if mount.read_only or self._overlays > MOST_OVERLAYS else "overlay"

    def _is_worth_copying(self, path: str) -> bool:
        size = os.path.getsize(path)
        if path.startswith(SHARED_MEMORY) or size > min(LARGEST_COPY, self._room):
            return False
        worth = os.access(path, os.R_OK | os.W_OK) and not any(is_within(path, folder) for folder in _PROGRAMS)
        self._room -= size * worth
        return worth

    def open_ways_to(self, folders: Iterable[str]) -> None:
        """In a user namespace, an overlay cannot copy a folder of another owner or group, so nothing below one could be
        written. It need not copy those that the layer has already.
        """
        ways, looks = list(folders), MOST_LOOKS
        level = [path for path, how in self.steps.items() if how == "overlay" and path not in _PROGRAMS]
        for _ in range(DEPTH):
            inner = (entry for folder in level for entry in entries(folder)[:200])
            level = []
            for entry in inner:
                looks -= 1
                if looks < 0:
                    break
                if entry.is_dir(follow_symlinks=False) and not os.access(entry, os.W_OK):
                    level.append(entry.path)
                elif entry.is_dir(follow_symlinks=False):
                    ways.append(entry.path)
        for way in ways:
            foreign = next((one for one in (Path(way), *Path(way).parents) if is_foreign(str(one))), None)
            if foreign and any(self.steps.get(str(parent)) == "overlay" for parent in foreign.parents):
                os.makedirs(self.folder + str(foreign), exist_ok=True)

    def read(self, terms: Terms, scratch: str, keeps_caches: bool, effects: Effects) -> None:
        """Call after the trial. What it has added to a cache is moved there."""
        effects.held += (path for path in self._rebuilt if _is_gone(self.folder + path, path))
        waiting = ["/"]
        while waiting:
            for entry in entries(self.folder + waiting.pop()):
                path = entry.path[len(self.folder) :]
                if path == scratch or (self.steps.get(path, "overlay") != "overlay" and path != "/dev"):
                    continue
                is_folder = entry.is_dir(follow_symlinks=False)
                if os.path.lexists(path):
                    if is_folder and os.path.isdir(path):
                        effects.held += [path] * _was_emptied(entry.path)
                        waiting.append(path)
                    elif not _is_same(entry.path, path):
                        effects.held.append(path)
                    effects.copied += [path] * (is_large(entry.path) and is_large(path))
                elif path in self._rebuilt:  # another program has removed it meanwhile
                    continue
                elif is_folder and any(is_within(cache, path) for cache in terms.caches):
                    waiting.append(path)
                elif keeps_caches and terms.is_cache(path) and _moved(entry, path):
                    effects.cached.append(path)
                elif is_folder or entry.is_file() or entry.is_symlink():
                    effects.dropped.append(path)


def is_foreign(path: str) -> bool:
    with contextlib.suppress(OSError):
        found = os.stat(path)
        return (found.st_uid, found.st_gid) != (os.geteuid(), os.getegid())
    return False


def _is_gone(ours: str, real: str) -> bool:
    return not os.path.lexists(ours) and (os.path.isfile(real) or os.path.islink(real))


def _is_same(ours: str, real: str) -> bool:
    """A file that was only opened for update is copied with its time."""
    with contextlib.suppress(OSError):
        if os.path.islink(ours):
            return os.readlink(ours) == os.readlink(real)
        one, other = os.lstat(ours), os.lstat(real)
        return (one.st_mode, one.st_size, one.st_mtime_ns) == (other.st_mode, other.st_size, other.st_mtime_ns)
    return False


def _was_emptied(folder: str) -> bool:
    """So an overlay marks a folder that was removed and made again."""
    for owner in ("user", "trusted"):
        with contextlib.suppress(OSError):
            return os.getxattr(folder, f"{owner}.overlay.opaque") == b"y"
    return False


def _moved(entry: os.DirEntry[str], path: str) -> bool:
    """It appears whole or not at all, also from another disk."""
    draft = f"{path}.{os.getpid()}.incomplete"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if entry.is_dir(follow_symlinks=False):
            shutil.copytree(entry.path, draft, symlinks=True, copy_function=_carry)
        else:
            _carry(entry.path, draft)
        os.rename(draft, path)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.unlink(draft)
        return False
    return True


def _carry(source: str, target: str) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)
