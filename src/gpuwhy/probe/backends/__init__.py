"""One class for each kind of GPU. The rest of the probe reaches a device only through it.

Another kind needs a class with the public members of `Cuda`, and a line in `backend_for`. Its streams and events must
have the methods that torch's share on every device: `query`, `record`, `elapsed_time`, `synchronize` and `device`.
"""

from __future__ import annotations

from typing import Any

from .cuda import Allocation as Allocation
from .cuda import Cuda

Backend = Cuda


def backend_for(torch: Any) -> Backend:
    return Cuda(torch)


def on_gpu(value: Any) -> bool:
    """Whether it is a tensor on a GPU. Only its type is asked whether it may be, since it can be anything."""
    return bool(getattr(type(value), "is_cuda", None) and value.is_cuda)
