"""The calls of Linux that Python's `os` lacks."""

from __future__ import annotations

import ctypes
import os

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38

_LIBC = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> int:
    """Text is passed as a file name, and a number as a long. A failure raises, as it does in `os`."""
    passed = (
        os.fsencode(one) if isinstance(one, str) else ctypes.c_long(one) if isinstance(one, int) else one
        for one in arguments
    )
    result = int(getattr(_LIBC, name)(*passed))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)
