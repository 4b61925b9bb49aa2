"""What is mounted where, and what this process may do about it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from gpuwhy.tune.barrier.base import is_within

_CAP_SYS_ADMIN = 21


@dataclass(frozen=True)
class Mount:
    kind: str
    read_only: bool


def mounts() -> dict[str, Mount]:
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        place = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), fields[4])
        found[os.fsdecode(place)] = Mount(fields[fields.index(b"-") + 1].decode(), fields[5].startswith(b"ro"))
    return found


def mount_of(path: str, table: dict[str, Mount]) -> Mount:
    """In a chroot, the one that holds the root is not listed."""
    return table.get(max((place for place in table if is_within(path, place)), key=len, default=""), Mount("", False))


def may_mount() -> bool:
    """Without a user namespace of its own."""
    found = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text(errors="replace"))
    return bool(found and int(found[1], 16) >> _CAP_SYS_ADMIN & 1)
