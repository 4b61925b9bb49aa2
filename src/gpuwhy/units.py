"""Quantities as people read them."""

from __future__ import annotations

import contextlib
import time


def number(value: float) -> str:
    """About two significant digits for small values, whole numbers for large ones."""
    return f"{value:,.0f}" if abs(value) >= 9.95 else f"{value:.1f}" if abs(value) >= 0.995 else f"{value:.2g}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{number(seconds * 1000)} ms"
    if seconds < 120:
        return f"{number(seconds)} s"
    return f"{number(seconds / 60)} min" if seconds < 7200 else f"{number(seconds / 3600)} h"


def size(count: float) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{count / scale:,.2f} {unit}" if unit == "GiB" else f"{number(count / scale)} {unit}"
    return f"{count:.0f} bytes"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def core_count(cores: float) -> str:
    """A quota may grant part of one."""
    return f"{cores:g} core" + ("" if cores == 1 else "s")


def percent(share: float | None, unknown: str = "") -> str:
    """For the cell of a table."""
    return unknown if share is None else f"{share:.0%}"


def moment(seconds: float) -> str:
    with contextlib.suppress(OverflowError, OSError, ValueError, TypeError):
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
    return "an unknown day"


def times(ratio: float) -> str:
    return f"{ratio:.1f}x" if ratio < 9.95 else f"{ratio:.0f}x"
