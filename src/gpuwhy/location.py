"""A place in the user's source or configuration."""

from __future__ import annotations

import re
from dataclasses import dataclass

_INSTALLED = re.compile(r"(?:.*[/\\])?(?:site|dist)-packages[/\\]([^/\\.]+)")


@dataclass(frozen=True)
class Location:
    file: str
    line: int | None = None
    code: str | None = None  # the text of that line

    def __str__(self) -> str:
        """The short form: `train.py:52`, or `trainer.py:52 (installed ultralytics)`."""
        name = file_name(self.file)
        place = name if self.line is None else f"{name}:{self.line}"
        return f"{place} (installed {self.package})" if self.package else place

    @property
    def package(self) -> str | None:
        """The installed package that the file belongs to. gpuwhy's demo stands for a script of the user's."""
        found = _INSTALLED.match(self.file)
        return found[1] if found and found[1] != "gpuwhy" else None


def file_name(path: str) -> str:
    """The path may come from another system, so both separators count."""
    return re.split(r"[/\\]", path)[-1]
