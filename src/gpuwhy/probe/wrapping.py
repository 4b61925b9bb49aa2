"""`functools.wraps`, extended so that `inspect`, pickle and dill also take a wrapper for the original function."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import sys
from types import FunctionType, MethodType
from typing import Any

from .tracebacks import hide_frames


def wrap_as(wrapper: Any, owner: Any, name: str) -> Any:
    original = getattr(owner, name)
    functools.update_wrapper(hide_frames(wrapper), original)
    if isinstance(owner, type):  # pickle finds a function by these, which may have named an alias or a base class
        wrapper.__module__, wrapper.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    if not inspect.isfunction(original):
        return wrapper
    if name == "__init__":
        return _constructor(wrapper)
    with contextlib.suppress(TypeError, ValueError):
        wrapper.__signature__ = inspect.signature(original)
    return wrapper


def _constructor(wrapper: Any) -> Any:
    """Programs filter their options by a constructor's `__code__` and defaults, which a function cannot borrow."""
    original = wrapper.__wrapped__

    def __getattribute__(self: Any, name: str) -> Any:
        if name in ("__get__", "__call__", "__reduce__", "__reduce_ex__"):
            return object.__getattribute__(self, name)
        return FunctionType if name == "__class__" else getattr(original, name)

    def __reduce_ex__(self: Any, protocol: int) -> Any:
        """dill stores a class whole if its package hides its module, as torch.optim does. That must be the real one."""
        package, _, module = wrapper.__module__.rpartition(".")
        hidden = package and module not in vars(sys.modules[package])
        return (operator.getitem, ((original,), 0)) if hidden else wrapper.__qualname__

    return type(
        "function",
        (),
        {
            "__call__": staticmethod(wrapper),
            "__get__": lambda self, instance, kind=None: self if instance is None else MethodType(self, instance),
            "__getattribute__": __getattribute__,
            "__setattr__": lambda self, name, value: setattr(original, name, value),
            "__reduce_ex__": __reduce_ex__,
            "__repr__": lambda self: repr(original),
        },
    )()
