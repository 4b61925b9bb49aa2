"""Keeps the probe from spoiling the capture of a CUDA graph, whichever library makes it.

While a stream captures, it may not be queried. Nor may the default stream be used at all, if that one is a blocking
stream, as Warp's and CuPy's are. A capture in the usual, global mode also forbids other threads to query anything,
unless they have declared themselves relaxed. A forbidden call makes the job's own capture fail.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED
# These let go of the GIL as a capture begins, so that one may begin between a question and the query after it.
CAPTURING_LIBRARIES = ("warp", "cupy")


class Captures:
    """Asks NVIDIA's driver, which the job has loaded by then. With any other, it knows of no capture."""

    def __init__(self, torch: Any) -> None:
        self._nvidia = not getattr(torch.version, "hip", None)
        self._driver: Any = None
        self._seen = False

    def _function(self, name: str) -> Any:
        if self._driver is None:
            library = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
            try:
                self._driver = self._nvidia and ctypes.PyDLL(library)  # which keeps the GIL during a call
            except OSError:
                self._driver = False
        return getattr(self._driver, name, None)

    def relax_thread(self) -> None:
        exchange = self._function("cuThreadExchangeStreamCaptureMode")
        if exchange:
            exchange(ctypes.byref(ctypes.c_int(RELAXED)))

    def forbid(self, stream: int) -> bool:
        """Whether a capture forbids the use of this stream just now. Asking spoils none."""
        ask, status = self._function("cuStreamIsCapturing"), ctypes.c_int()
        forbidden = bool(
            ask and (ask(ctypes.c_void_p(stream), ctypes.byref(status)) in range(900, 909) or status.value)
        )
        self._seen = self._seen or forbidden
        return forbidden

    @property
    def expected(self) -> bool:
        """Whether a capture may begin unannounced, so that only the job's own thread may use its streams."""
        return self._seen or any(name in sys.modules for name in CAPTURING_LIBRARIES)
