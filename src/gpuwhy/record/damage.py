"""Damaged records."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Iterator, Sequence

from gpuwhy.errors import GpuwhyError

_OF_DAMAGE = (
    *(LookupError, TypeError, ValueError, ArithmeticError, AttributeError),
    *(RecursionError, StopIteration, AssertionError, MemoryError),
)


@contextlib.contextmanager
def minding_damage(folders: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except _OF_DAMAGE as error:
        which = f"the record in {folders[0]}" + " or one that goes with it" * (len(folders) > 1)
        raise GpuwhyError(f"{which} is damaged, and cannot be judged ({error!r})") from error
