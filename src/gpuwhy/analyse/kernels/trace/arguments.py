"""An operator's arguments, as the profiler records them with `record_shapes=True`."""

from __future__ import annotations

import functools
import json
from typing import Any, List

import msgspec

from gpuwhy.analyse.kernels.flops import flops_of
from gpuwhy.facts.kernels import Shapes
from gpuwhy.parse.trace.events import Label

MOST_ARGUMENTS = 20

_TYPES = {"float": "float32", "double": "float64", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}


@functools.lru_cache(maxsize=1 << 14)
def shapes_in(label: Label) -> Shapes:
    return tuple(map(_shape, _listed(label.shapes)))


def dtype_in(label: Label) -> str | None:
    """Of its first floating-point tensor."""
    names = [str(name) for name in _listed(label.types)]
    found = (_TYPES.get(name) or ("float8" if name.startswith("c10::Float8") else None) for name in names)
    return next(filter(None, found), None)


@functools.lru_cache(maxsize=1 << 14)
def flops_in(label: Label) -> float | None:
    return flops_of(label.name, shapes_in(label), [_parsed(str(value).lower()) for value in _listed(label.values)])


def _shape(given: object) -> tuple[int, ...]:
    """A list of tensors has no one shape."""
    try:
        shape = msgspec.convert(given, List[int], strict=False)
    except msgspec.ValidationError:
        return ()
    return tuple(shape) if len(shape) <= MOST_ARGUMENTS and all(0 <= size < 1 << 63 for size in shape) else ()


def _listed(text: bytes) -> list[Any]:
    found = _parsed(text)
    return found[:MOST_ARGUMENTS] if isinstance(found, list) else []


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text) if text else None
    except (ValueError, RecursionError):
        return None
