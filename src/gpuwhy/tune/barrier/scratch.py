"""The folder that holds all that the trials write, until it is thrown away."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import sys
import tempfile

from gpuwhy.tune.barrier.base import entries

_DISKS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs")


def make() -> str:
    """On Linux a local disk is looked for: an overlay needs one, and a checkpoint should not fill the RAM."""
    parent = None
    if sys.platform == "linux":
        from gpuwhy.tune.barrier.linux import mounts

        table = mounts.mounts()
        usual = (tempfile.gettempdir(), "/var/tmp", os.path.expanduser("~/.cache"))
        places = (place for place in map(os.path.realpath, usual) if os.access(place, os.W_OK))
        parent = next((place for place in places if mounts.mount_of(place, table).kind in _DISKS), None)
    return os.path.realpath(tempfile.mkdtemp(prefix="gpuwhy-tune-", dir=parent))


def remove(folder: str) -> None:
    """Also where the trial, or an overlay, has taken the owner's rights away."""
    shutil.rmtree(folder, ignore_errors=True)
    waiting = [folder] if os.path.lexists(folder) else []
    while waiting:
        for entry in entries(waiting.pop()):
            with contextlib.suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry, stat.S_IRWXU)
                    waiting.append(entry.path)
                elif sys.platform == "win32" and not entry.is_symlink():
                    os.chmod(entry, stat.S_IWRITE)
    shutil.rmtree(folder, ignore_errors=True)
