"""Whether CUDA has started in this very process, and with which GPUs. Asking does not start it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import sys
import warnings
from typing import Any

from gpuwhy.collect.holders import started_torch
from gpuwhy.collect.scripts.try_cuda import describe
from gpuwhy.facts.launch import VISIBLE_DEVICES

NOT_INITIALISED = 3
SECONDS = 20.0


def gpus() -> tuple[str | None, ...] | None:
    """The UUID of each cuda:N. None while CUDA has yet to read its variables; empty if it did and found no GPU.

    torch.cuda.is_initialized() cannot tell: it stays False after is_available(), which has settled the matter.
    """
    driver = _loaded_driver()
    if driver is None or (not started_torch() and _can_start_afresh(driver)):
        return None
    count = ctypes.c_int()
    error = driver.cuDeviceGetCount(ctypes.byref(count))
    if error == NOT_INITIALISED and sys.platform == "win32":
        return None
    described: list[Any] = [describe(driver, ordinal) for ordinal in range(0 if error else count.value)]
    return tuple(gpu["uuid"] for gpu in described)


def lasting_error() -> str | None:
    """After a failed kernel, every CUDA call of the process fails in the same way."""
    torch = started_torch()
    try:
        if torch and torch.cuda.max_memory_reserved():
            torch.cuda.current_stream().query()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


def _loaded_driver() -> ctypes.CDLL | None:
    if sys.platform == "win32":
        loaded = ctypes.WinDLL("kernel32").GetModuleHandleW("nvcuda.dll")
        return ctypes.CDLL("nvcuda.dll") if loaded else None
    with contextlib.suppress(OSError):
        return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    return None


def _can_start_afresh(driver: ctypes.CDLL) -> bool:
    """A fork cannot start CUDA after its parent has tried. Asked directly, the driver hides a try that failed."""
    if sys.platform == "win32":
        return False
    hear, tell = os.pipe()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of threads, whose locks the child does not touch
            pid = os.fork()
            if pid == 0:
                _try_to_start(driver, tell)
        said = os.read(hear, 1) if select.select([hear], [], [], SECONDS)[0] else b""
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    except OSError:  # too little memory to fork
        said = b""
    finally:
        os.close(hear)
        os.close(tell)
    return said == b"y" if said else driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == NOT_INITIALISED


def _try_to_start(driver: ctypes.CDLL, answer: int) -> None:
    try:
        os.unsetenv(VISIBLE_DEVICES)
        os.write(answer, b"n" if driver.cuInit(0) else b"y")
    finally:
        os._exit(0)
