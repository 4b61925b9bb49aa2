"""The trial gets a view of its own of every file system. It reads back what it wrote, and that is thrown away."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from gpuwhy.tune.barrier.base import Terms, entries, is_within
from gpuwhy.tune.barrier.linux import libc, mounts
from gpuwhy.tune.barrier.linux.connections import service_sockets
from gpuwhy.tune.barrier.linux.layer import SHARED_MEMORY, Layer, is_foreign
from gpuwhy.tune.barrier.linux.watched import Watched

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
_LOCKED = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # which a user may not clear; they have these values in mount too
_DETACH = 2
_SYSTEMS_OWN = ("/proc", "/sys", "/boot", "/efi")


class Overlay(Watched):
    _layer: Layer | None = None

    def start(self, command: list[str], environ: dict[str, str]) -> subprocess.Popen[bytes]:
        self._own = os.path.join(self.scratch, f"overlay-{os.path.basename(self.record)}")
        self._root, self._privileged = os.path.join(self._own, "root"), mounts.may_mount()
        os.makedirs(self._root)
        # An older kernel refuses an upper folder that lies within the lower one.
        old = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (5, 13)
        self._layer = Layer(os.path.join(self._own, "layer"), mounts.mounts(), [self._own] * old)
        self._layer.steps.pop(self._own, None)
        if not self._privileged:
            terms = self.terms
            self._layer.open_ways_to([terms.project, *terms.named, *terms.caches, tempfile.gettempdir()])
        return self.spawn_watched(command, environ)

    def enter(self) -> None:
        assert self._layer
        root, project = self._root, self.terms.project
        was_writable = os.access(project, os.W_OK)
        self._unshare()
        _mount(None, "/", None, _RECURSIVE | _SLAVE)  # nothing that follows reaches the rest of the machine
        _mount(self._layer.folder, root, None, _BIND)
        self._mount_steps(self._layer)
        for path in (self.record, *self.terms.shared, *service_sockets(every=self.gateway is None)):
            with contextlib.suppress(OSError):  # a socket may have gone, and the canary needs the record
                _place_for(path, root + path)
                _mount(path, root + path, None, _BIND)
        os.chdir(root)
        try:
            libc.call("pivot_root", ".", ".")
        except (OSError, AttributeError):  # a system that runs from its initial RAM disk
            os.chroot(".")
        else:
            libc.call("umount2", ".", _DETACH)
        os.chdir(project)
        if was_writable:
            os.rmdir(tempfile.mkdtemp(dir=project))

    def _unshare(self) -> None:
        """The user keeps their ids, and loses the right to mount when the job starts."""
        user, group = os.geteuid(), os.getegid()
        libc.call("unshare", _NEW_MOUNTS | (0 if self._privileged else _NEW_USER))
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in () if self._privileged else maps.items():
            Path("/proc/self", name).write_text(text)

    def _mount_steps(self, layer: Layer) -> None:
        memory = None
        # Only the machine's own root may have a folder renamed in place, or marked by attributes that no user sees.
        whole = self._privileged and "4294967295" in Path("/proc/self/uid_map").read_text()
        choices = (",redirect_dir=on" if whole else ",userxattr", "")
        for number, (path, how) in enumerate(layer.steps.items()):
            target = self._root + path
            if path.startswith(f"{SHARED_MEMORY}/"):
                memory = memory or self._own_memory()
                with contextlib.suppress(OSError):
                    _place_for(path, target)
            if how == "through":
                _mount(path, target, None, _BIND | _RECURSIVE)
                continue
            work = os.path.join(self._own, str(number))
            if how != "overlay" or not any(_overlaid(path, layer.folder + path, work, target, one) for one in choices):
                _bind_read_only(path, target)
        if not memory:
            self._own_memory()

    def _own_memory(self) -> bool:
        """As large as the machine's, so that workers run out of it when they would. MPS needs the machine's own."""
        if os.path.isdir(SHARED_MEMORY) and not any("nvidia-mps" in path for path in service_sockets(every=False)):
            room = os.statvfs(SHARED_MEMORY)
            size = max(1, room.f_bavail) * room.f_frsize if room.f_blocks else 0
            _mount("tmpfs", self._root + SHARED_MEMORY, "tmpfs", 0, f"size={size}")
        return True

    def finish(self, started_up: bool) -> None:
        self.stop_watching()
        if self._layer:
            self._layer.read(self.terms, self.scratch, started_up, self.effects)


def would_hinder(terms: Terms) -> bool:
    """Whether a job might not find or not be able to write its files under an overlay here."""
    if any(
        mount.kind == "autofs" and not any(is_within(place, own) for own in _SYSTEMS_OWN)
        for place, mount in mounts.mounts().items()
    ):
        return True
    if mounts.may_mount():
        return False
    near = [terms.project, *(entry.path for entry in entries(terms.project)[:1000])]
    return not os.geteuid() or any(os.access(path, os.W_OK) and is_foreign(path) for path in near)


def _mount(source: str | None, target: str, kind: str | None, flags: int, options: str | None = None) -> None:
    libc.call("mount", source, target, kind, flags, options)


def _overlaid(lower: str, upper: str, work: str, target: str, options: str) -> bool:
    """The folders go by descriptors, since a comma or a colon in a name would end an option."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
        os.makedirs(work, exist_ok=True)
        parts = []
        for name, folder in (("lowerdir", lower), ("upperdir", upper), ("workdir", work)):
            descriptor = os.open(folder, os.O_PATH)
            opened.callback(os.close, descriptor)
            parts.append(f"{name}=/proc/self/fd/{descriptor}")
        _mount("overlay", target, "overlay", 0, ",".join(parts) + options)
        return True
    return False


def _bind_read_only(path: str, target: str) -> None:
    try:
        locked = os.statvfs(path).f_flag & _LOCKED
        _mount(path, target, None, _BIND)
    except OSError:  # it has gone meanwhile
        return
    _mount(None, target, None, _REMOUNT | _BIND | _READ_ONLY | locked)


def _place_for(path: str, target: str) -> None:
    if not os.path.lexists(target):
        os.makedirs(target if os.path.isdir(path) else os.path.dirname(target), exist_ok=True)
        if not os.path.isdir(path):
            open(target, "x").close()
