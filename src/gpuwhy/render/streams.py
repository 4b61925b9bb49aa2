"""Standard streams that may not take text: closed, on a full disk, or a pipe whose reader has left."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import TextIO


def say(text: str) -> None:
    """A line of gpuwhy's own on standard error. If that is closed, `print` would write into the job's output."""
    from gpuwhy.probe.secrets import Secrets
    from gpuwhy.render.plain import printable

    text = Secrets.here().in_text(text)
    if sys.stderr:
        with contextlib.suppress(OSError, ValueError):
            print(printable(f"gpuwhy: {text}", getattr(sys.stderr, "encoding", None)), file=sys.stderr, flush=True)


def drop_unwritten(*streams: TextIO | None) -> None:
    """Python would try the text again when it exits, and then exit with 120 in place of the job's code."""
    for stream in filter(None, streams):
        with contextlib.suppress(OSError, ValueError):
            try:
                stream.flush()
            except OSError:
                _flush_to_nowhere(stream)


def _flush_to_nowhere(stream: TextIO) -> None:
    descriptor = stream.fileno()
    saved = os.dup(descriptor)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), descriptor)
        stream.flush()
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)
