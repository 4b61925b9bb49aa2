"""The user's files, as far as they are known to be those that the job ran."""

from __future__ import annotations

import os
import stat
import tokenize
from typing import Iterable

from gpuwhy.location import Location
from gpuwhy.probe.names import QUOTED
from gpuwhy.probe.secrets import could_be
from gpuwhy.report import Source

LARGEST_FILE = 2 << 20


def source_of(file: str, seen: Iterable[Location], started: float) -> Source:
    """`seen` are the lines that the record quotes. They must all be in place, in a file not saved since the start."""
    quoted = {place.line: place.code for place in seen if place.file == file and place.line and place.code}
    if file.startswith(("Cell ", "<")):
        return Source(file, quoted, "no-file")
    try:
        status = os.stat(file)
        if not quoted or not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_FILE:
            return Source(file, quoted, "unreadable")
        with tokenize.open(file) as stream:
            lines = {number: line.rstrip("\n") for number, line in enumerate(stream, 1)}
    except (OSError, SyntaxError, ValueError):
        return Source(file, quoted, "unreadable")
    in_place = all(could_be(code, lines.get(number, "").strip()[:QUOTED]) for number, code in quoted.items())
    if not in_place or max(status.st_mtime, status.st_ctime) > started:
        return Source(file, quoted, "changed")
    return Source(file, lines)
