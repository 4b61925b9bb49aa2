"""Puts torch's own functions back wherever other code stored one of the probe's wrappers.

Making an optimizer imports torch._dynamo, which keeps torch's functions in tables. With a wrapper there in place of
the real function, a later torch.compile would not know the real one, and would break its graph at it.
"""

from __future__ import annotations

import gc
from types import FunctionType
from typing import Any

from gpuwhy.probe import tracebacks


def restore_originals() -> None:
    wrappers = tuple(thing for thing in gc.get_objects() if _is_wrapper(thing))
    originals = {id(wrapper): _original(wrapper) for wrapper in wrappers}
    for holder in gc.get_referrers(*wrappers) if wrappers else ():
        if type(holder) is list:
            holder[:] = [originals.get(id(item), item) for item in holder]
        elif type(holder) is set:
            for item in [item for item in holder if id(item) in originals]:
                holder.remove(item)
                holder.add(originals[id(item)])
        elif type(holder) is dict and not _of_class(holder):
            _repair(holder, originals)


def _is_wrapper(thing: Any) -> bool:
    if type(thing) is not FunctionType or thing.__code__.co_filename != tracebacks.WRAPPER_FILE:
        return False
    # The wrappers of a `gpuwhy run` around this process come from another copy of the probe.
    return "__wrapped__" in vars(thing) and thing.__globals__["__name__"].startswith("gpuwhy.")


def _original(function: Any) -> Any:
    while _is_wrapper(function):
        function = function.__wrapped__
    return function


def _of_class(names: dict[Any, Any]) -> bool:
    """Whether it is a class's dict, which must not be changed directly: Python caches what it finds there."""
    return "__module__" in names and "__doc__" in names


def _repair(table: dict[Any, Any], originals: dict[int, Any]) -> None:
    for key, value in list(table.items()):
        if id(key) in originals:
            del table[key]
            table.setdefault(originals[id(key)], originals.get(id(value), value))
        elif id(value) in originals:
            table[key] = originals[id(value)]
