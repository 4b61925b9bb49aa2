"""Windows: the files near the job are held open, so that no program can write to, replace or remove them.

A job object ends the trial's processes, also when the keeper itself is killed.
"""

from __future__ import annotations

import contextlib
import ctypes
import struct
import subprocess
import sys
from typing import Any

import psutil

from gpuwhy.tune.barrier import nearby
from gpuwhy.tune.barrier.base import Barrier

assert sys.platform == "win32"

_READ_DATA, _SHARE_READ, _OPEN_EXISTING = 1, 1, 3
_AS_IT_IS = 0x00100000 | 0x00200000  # neither fetched from the cloud, nor followed if it is a link
_SUSPENDED = 4
_EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000
_SET_QUOTA_AND_TERMINATE = 0x101

_KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
for _function in (_KERNEL.CreateFileW, _KERNEL.CreateJobObjectW, _KERNEL.OpenProcess):
    _function.restype = ctypes.c_ssize_t


class Contained(Barrier):
    _job = 0

    def spawn(self, command: list[str], environ: dict[str, str], **options: Any) -> subprocess.Popen[bytes]:
        """It is put in the job object before it can start another."""
        self._job = _KERNEL.CreateJobObjectW(None, None)
        limits = struct.pack("qqI", 0, 0, _KILL_ON_CLOSE).ljust(144 if sys.maxsize > 1 << 32 else 112, b"\0")
        if not _KERNEL.SetInformationJobObject(ctypes.c_void_p(self._job), _EXTENDED_LIMITS, limits, len(limits)):
            raise ctypes.WinError(ctypes.get_last_error())
        child = super().spawn(command, environ, creationflags=_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP)
        process = ctypes.c_void_p(_KERNEL.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, child.pid))
        try:
            if not _KERNEL.AssignProcessToJobObject(ctypes.c_void_p(self._job), process):
                error = ctypes.WinError(ctypes.get_last_error())
                child.kill()
                raise error
        finally:
            _KERNEL.CloseHandle(process)
        psutil.Process(child.pid).resume()
        return child

    def stop(self) -> None:
        if self._job:
            _KERNEL.TerminateJobObject(ctypes.c_void_p(self._job), 1)
            _KERNEL.CloseHandle(ctypes.c_void_p(self._job))
            self._job = 0


class HeldOpen(Contained):
    def start(self, command: list[str], environ: dict[str, str]) -> subprocess.Popen[bytes]:
        self._held = contextlib.ExitStack()
        for path in nearby.to_hold(self.terms)[0]:
            long = f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"
            handle = _KERNEL.CreateFileW(long, _READ_DATA, _SHARE_READ, None, _OPEN_EXISTING, _AS_IT_IS, None)
            if handle != -1:  # else another program is writing to it
                self._held.callback(_KERNEL.CloseHandle, ctypes.c_void_p(handle))
        return super().start(command, environ)

    def finish(self, started_up: bool) -> None:
        self._held.close()
        super().finish(started_up)
