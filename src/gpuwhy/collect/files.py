"""Reading files that may be absent or unreadable."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Mapping


def bytes_of(path: Path) -> bytes:
    """Empty for a file that cannot be read."""
    try:
        return path.read_bytes() if path.is_file() else b""
    except (OSError, ValueError):
        return b""


def text_of(path: Path) -> str:
    """For a file that a program wrote, or whose format prescribes UTF-8."""
    return bytes_of(path).decode("utf-8-sig", "replace")


def children(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder))]
    except (OSError, ValueError):
        return []


def home_of(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("USERPROFILE" if os.name == "nt" else "HOME") or os.path.expanduser("~"))
