"""The barriers that this system may have, and the test that one must pass on this very machine."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuwhy.errors import GpuwhyError
from gpuwhy.tune.barrier import canary
from gpuwhy.tune.barrier.base import OUTPUT_FILE, Barrier, Terms

NONE = "none"
PATIENCE = 60.0
_DECOYS = ("overwritten", "updated", "truncated", "removed", "moved", "replaced")
_CONTENT = b"the only copy"


@dataclass(frozen=True)
class Choice:
    name: str = NONE
    holds_network: bool = False
    failures: dict[str, str] = field(default_factory=dict)  # why not each of the others


def barriers(terms: Terms) -> dict[str, type[Barrier]]:
    """The best first, and last the one that protects nothing."""
    if sys.platform == "linux":
        from gpuwhy.tune.barrier.linux import landlock, overlay

        both: list[tuple[str, type[Barrier]]] = [("overlay", overlay.Overlay), ("landlock", landlock.Landlock)]
        return {**dict(reversed(both) if overlay.would_hinder(terms) else both), NONE: Barrier}
    if sys.platform == "win32":
        from gpuwhy.tune.barrier import windows

        return {"held-open": windows.HeldOpen, NONE: windows.Contained}
    from gpuwhy.tune.barrier import seatbelt

    return {"sandbox": seatbelt.Seatbelt, NONE: Barrier} if sys.platform == "darwin" else {NONE: Barrier}


def choose(terms: Terms, scratch: str) -> Choice:
    failures: dict[str, str] = {}
    for name, kind in list(barriers(terms).items())[:-1]:
        try:
            return Choice(name, prove(kind, terms, scratch, name), failures)
        except (OSError, GpuwhyError, subprocess.TimeoutExpired) as error:
            failures[name] = str(error)
    return Choice(failures=failures)


def prove(kind: type[Barrier], terms: Terms, scratch: str, name: str) -> bool:
    """Raise unless it holds the files and lets a program work. Return whether it holds the network too."""
    decoys, record = Path(scratch, f"decoys-{name}"), Path(scratch, f"canary-{name}")
    for folder in (decoys, record):
        folder.mkdir()
    for decoy in _DECOYS:
        (decoys / decoy).write_bytes(_CONTENT)
    barrier = kind(replace(terms, named=[str(decoys)]), str(record), scratch, None if terms.network else 0)
    with socket.create_server(("127.0.0.1", 0)) as server:
        words = [canary.__file__, decoys, record, server.getsockname()[1]]
        try:
            child = barrier.start([sys.executable, "-I", "-S", *map(str, words)], dict(os.environ))
            try:
                code = child.wait(PATIENCE)
            finally:
                child.kill()
        finally:
            barrier.stop()
            barrier.finish(started_up=False)
        server.setblocking(False)
        reached = False
        with contextlib.suppress(BlockingIOError), server.accept()[0]:
            reached = True
    if code or not (record / "done").exists():
        said = (record / OUTPUT_FILE).read_text(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"a test program fails behind it: {said or f'exit code {code}'}")
    if not all((decoys / decoy).is_file() and (decoys / decoy).read_bytes() == _CONTENT for decoy in _DECOYS):
        raise OSError("a test program changed a file through it")
    return not reached and not terms.network
