"""The options that every reporting command shares."""

from __future__ import annotations

import argparse
import io
import os
import sys
from typing import TYPE_CHECKING, Callable, Iterable, TextIO

from gpuwhy import render
from gpuwhy.cli import destination
from gpuwhy.errors import GpuwhyError
from gpuwhy.render.streams import say as say
from gpuwhy.version import __version__

if TYPE_CHECKING:
    from gpuwhy.report import Report


_FORMAT_BY_SUFFIX = {".html": "html", ".htm": "html", ".json": "json", ".md": "markdown", ".markdown": "markdown"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format", choices=render.FORMATS, help="the report's form (default: by the name that -o gives, or text)"
    )
    parser.add_argument("--verbose", action="store_true", help="show all the evidence, and other ways to fix it")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write the report to FILE, which is new or an earlier report"
    )


def refuse_to_overwrite(inputs: Iterable[str], options: argparse.Namespace) -> None:
    for name in inputs if options.output and os.path.isfile(options.output) else ():
        if os.path.isfile(name) and os.path.samefile(name, options.output):
            raise GpuwhyError(f"the report would overwrite {name}, which it is about. Give -o another file.")


def check_destination(options: argparse.Namespace) -> None:
    """Also settles the format, where only the file's name gives it."""
    path = getattr(options, "output", None)
    if getattr(options, "format", "") is None:
        options.format = _FORMAT_BY_SUFFIX.get(os.path.splitext(path or "")[1].lower(), "text")
    if path is not None and path != "-":
        destination.check(path)


def emit(report: Report, options: argparse.Namespace, stream: TextIO | None = None) -> int:
    """Write the report where the options say, and return the exit code that it calls for."""
    deliver(lambda file: render.write(report, file, options.format, options.verbose), options, stream)
    return int(report.has_error)


def deliver(
    write: Callable[[TextIO], None],
    options: argparse.Namespace,
    stream: TextIO | None = None,
    newline: str = os.linesep,
) -> None:
    """What cannot go to its file goes to `stream`, and is not lost."""
    stream, path = stream or sys.stdout, options.output
    direct = stream if path is None else sys.stdout if path == "-" else destination.own_stream(path)
    if direct:
        write(direct)
        direct.flush()
        return
    try:
        place = _to_file(write, path, options.format, newline)
    except OSError as error:
        write(stream)
        raise GpuwhyError(f"cannot write {path}: {error.strerror}. The report is above.") from error
    if place != path:
        raise GpuwhyError(f"something else has written {path} meanwhile, and it is kept. The report is in {place}.")


def _to_file(write: Callable[[TextIO], None], path: str, format: str, newline: str) -> str:
    from gpuwhy.render.recognition import sealed

    if destination.is_stream(path):
        with open(path, "a", encoding="utf-8") as file:
            write(file)
        return path
    write(buffer := io.StringIO())
    text = buffer.getvalue() if format == "json" else sealed(buffer.getvalue(), __version__, hidden=format != "text")
    return destination.store(path, text.replace("\n", newline).encode())
