"""The only reader of Windows' performance counters. What cannot be read comes back empty, as it does off Windows."""

from __future__ import annotations

import ctypes
import sys
import weakref
from contextlib import suppress
from typing import Any, Sequence

MORE_DATA = 0x800007D2
AS_DOUBLE = 0x200
VALID = (0, 1)  # the value is as before, or new
ATTEMPTS = 3  # instances come and go between asking for the size and for the values


class _Item(ctypes.Structure):
    _fields_ = (("name", ctypes.c_wchar_p), ("status", ctypes.c_uint32), ("value", ctypes.c_double))


class Query:
    """Counters by their English paths, which hold whatever the display language."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._pdh, self._query = _library(), ctypes.c_void_p()
        self._counters: dict[str, ctypes.c_void_p] = {}
        if not self._pdh or self._pdh.PdhOpenQueryW(None, None, ctypes.byref(self._query)):
            return
        weakref.finalize(self, self._pdh.PdhCloseQuery, self._query)
        for path in paths:
            counter = ctypes.c_void_p()
            if not self._pdh.PdhAddEnglishCounterW(self._query, path, None, ctypes.byref(counter)):
                self._counters[path] = counter

    @property
    def works(self) -> bool:
        return bool(self._counters)

    def collect(self) -> dict[str, list[tuple[str, float]]]:
        """Each path's instances and values. A rate is the mean since the last call, and so missing from the first."""
        if not self.works or self._pdh.PdhCollectQueryData(self._query):
            return {}
        return {path: self._instances(counter) for path, counter in self._counters.items()}

    def _instances(self, counter: ctypes.c_void_p) -> list[tuple[str, float]]:
        def fill(buffer: Any) -> int:
            arguments = counter, AS_DOUBLE, ctypes.byref(size), ctypes.byref(count), buffer
            return int(self._pdh.PdhGetFormattedCounterArrayW(*arguments)) & 0xFFFFFFFF

        for _ in range(ATTEMPTS):
            size, count = ctypes.c_uint32(), ctypes.c_uint32()
            if fill(None) != MORE_DATA:
                break
            buffer = ctypes.create_string_buffer(size.value)
            if fill(buffer) == 0:
                items = (_Item * count.value).from_buffer(buffer)
                return [(item.name, item.value) for item in items if item.name and item.status in VALID]
        return []


def _library() -> Any:
    if sys.platform == "win32":
        with suppress(OSError):
            return ctypes.WinDLL("pdh")
    return None
