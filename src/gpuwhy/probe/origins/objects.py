"""Reads the job's objects without running any of their code: no property, `__getattr__` or `__eq__` is called."""

from __future__ import annotations

import inspect
import re
from pathlib import PurePath
from types import MemberDescriptorType
from typing import Any

UNKNOWN: Any = object()
ABSENT: Any = object()  # known not to be there


def is_a(value: Any, *kinds: type) -> bool:
    return issubclass(type(value), kinds)


def is_named(value: Any, *names: str) -> bool:
    """Whether its class, or one of that's bases, has one of these names."""
    return any(kind.__name__ in names for kind in type(value).__mro__)


def is_plain(value: Any) -> bool:
    return value is None or type(value) in (bool, int, float, str)


def is_same(one: Any, other: Any) -> bool:
    return one is other or (is_plain(one) and type(one) is type(other) and bool(one == other))


def simplified(value: Any) -> Any:
    """A device, a dtype and a path count as their text."""
    kind = type(value)
    of_torch = kind.__module__ == "torch" and kind.__name__ in ("device", "dtype")
    return str(value) if of_torch or (kind.__module__.startswith("pathlib") and is_a(value, PurePath)) else value


def stored(holder: Any, *keys: Any) -> Any:
    """An attribute or an item, and then that one's. A method or a property is returned as its class holds it."""
    for key in keys:
        holder = simplified(_stored(holder, key))
    return holder


def _stored(holder: Any, key: Any) -> Any:
    if holder is UNKNOWN or holder is ABSENT or is_plain(holder):
        return ABSENT if holder is ABSENT else UNKNOWN
    if type(key) is int and is_a(holder, list, tuple):
        items = list((list if is_a(holder, list) else tuple).__iter__(holder))
        return items[key] if -len(items) <= key < len(items) else ABSENT
    if is_a(holder, dict) and dict.__contains__(holder, key):
        return dict.__getitem__(holder, key)
    if type(key) is not str:
        return UNKNOWN
    if is_named(holder, "DictConfig") and not key.startswith("_"):
        return _of_omegaconf(holder, key)
    found = inspect.getattr_static(holder, key, ABSENT)
    if type(found) is MemberDescriptorType and not is_a(holder, type):
        try:
            return found.__get__(holder)
        except AttributeError:
            return ABSENT
    if found is ABSENT and key == "hparams":
        return _stored(holder, "_hparams")
    if found is ABSENT and is_named(holder, "Module") and key != "_modules":
        return stored(holder, "_modules", key)
    computed = found is ABSENT and not is_a(holder, dict) and hasattr(type(holder), "__getattr__")
    return UNKNOWN if computed else _stored(holder, "_hparams") if key == "hparams" and is_a(found, property) else found


def fields_of(holder: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(holder, "__dict__"))
    except AttributeError:
        return {}


def _of_omegaconf(config: Any, key: str, depth: int = 0) -> Any:
    node = stored(config, "_content", key)
    value = node if node is ABSENT or is_named(node, "Container") else stored(node, "_val")
    if type(value) is not str or "${" not in value:
        return value
    reference = re.fullmatch(r"\$\{(\w[\w.]*)\}", value)
    if not reference or depth > 4:
        return UNKNOWN
    *outer, last = reference[1].split(".")
    return _of_omegaconf(stored(root_of(config)[0], *outer), last, depth + 1)


def root_of(config: Any) -> tuple[Any, tuple[Any, ...]]:
    """The outermost of OmegaConf's configs around this one, and the keys that lead from there to it."""
    keys: tuple[Any, ...] = ()
    while is_named(parent := stored(config, "_parent"), "Container"):
        config, keys = parent, (stored(config, "_metadata", "key"), *keys)
    return config, keys


def function_of(value: Any) -> Any:
    """The function under its decorators, or None."""
    for _ in range(10):
        if is_a(value, staticmethod, classmethod):
            value = value.__func__
        elif type(value).__name__ != "function":  # by name, since the probe's stand-in for a constructor is one too
            return None
        elif hasattr(value, "__wrapped__"):
            value = value.__wrapped__
        else:
            return value
    return None


def full_name(value: Any) -> str:
    """Of a function or a class: its top-level package and its own name, as `yaml.safe_load`."""
    value = value.__func__ if is_a(value, staticmethod) else value
    if not is_a(value, type) and type(value).__name__ not in ("function", "builtin_function_or_method"):
        return ""
    return f"{str(value.__module__).partition('.')[0]}.{value.__name__}"
