"""Reports, written out in each format."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from gpuwhy.report import Report

# Each is a module of this package with `write(report, stream)`, imported only when it is asked for.
FORMATS = ("text", "json", "markdown", "html")


def write(report: Report, stream: TextIO, format: str = "text", verbose: bool = False) -> None:
    """Only text has a short form. The other formats are the same with `verbose`."""
    from gpuwhy.render import gate

    options = {"verbose": verbose} if format == "text" else {}
    importlib.import_module(f"{__name__}.{format}").write(gate.passed(report), stream, **options)
    stream.flush()
