"""Finds the variable that collects GPU tensors from step to step, and the line that adds to it."""

from __future__ import annotations

import collections
import linecache
import re
from types import FrameType
from typing import Any, Iterator

from .. import source
from ..backends import on_gpu
from ..names import QUOTED
from ..stacks import is_installed

MOST_NAMES = 3000
_CONTAINERS = (list, dict, collections.deque)


class Referrers:
    """Compares the job's variables now with what they were when this was made."""

    def __init__(self, torch: Any, frame: FrameType) -> None:
        self._tensor = torch.Tensor
        self._before = {(id(owner.f_code), name): size for owner, name, size, _, _ in self._survey(frame)}

    def find(self, frame: FrameType) -> dict[str, Any] | None:
        for owner, name, size, most, files in self._survey(frame):
            if size > self._before.get((id(owner.f_code), name), size):
                place = _adding_line(name, files)
                if place:
                    return {"name": name, "room": most and most - size, **place}
        return None

    def _survey(self, frame: FrameType | None) -> Iterator[tuple[FrameType, str, int, int | None, list[str]]]:
        while frame:
            file = frame.f_code.co_filename
            own = not is_installed(file)
            for name, value, files in self._variables(frame, [file] if own else []):
                size = self._size(value)
                if size is not None and files:
                    yield frame, name, size, value.maxlen if _is(value, collections.deque) else None, files
            frame = frame.f_back

    def _variables(self, frame: FrameType, files: list[str]) -> Iterator[tuple[str, Any, list[str]]]:
        """With the attributes of the user's own objects, and the lists in a dict."""
        for name, value in list(source.variables(frame).items())[:MOST_NAMES]:
            yield name, value, files
            methods = [getattr(method, "__code__", None) for method in vars(type(value)).values() if callable(method)]
            home = next((code.co_filename for code in methods if hasattr(code, "co_filename")), None)  # type: ignore[union-attr]
            if home and not is_installed(home) and not home.startswith("<"):
                for field, inner in list(getattr(value, "__dict__", {}).items())[:MOST_NAMES]:
                    yield f"{name}.{field}", inner, [home, *files]
            elif _is(value, dict) and len(value) < 50:
                yield from ((name, inner, files) for inner in dict.values(value) if type(inner) is list)

    def _size(self, value: Any) -> int | None:
        """A container's length, a tensor's size, or the length of the graph behind a running total."""
        if _is(value, self._tensor):
            return (
                int(value.numel()) + _graph_depth(value.grad_fn)
                if on_gpu(value) and type(value) is self._tensor
                else None
            )
        if type(value).__module__ not in ("builtins", "collections") or not _is(value, _CONTAINERS):
            return None
        last = next(reversed(value.values() if _is(value, dict) else value), None)
        return len(value) if last is None or self._holds_gpu_memory(last) else None

    def _holds_gpu_memory(self, value: Any, depth: int = 2) -> bool:
        if _is(value, self._tensor):
            return bool(on_gpu(value) or value.grad_fn)  # a copy on the CPU still holds its graph
        items = value.values() if _is(value, dict) else value if _is(value, (list, tuple)) else ()
        return depth > 0 and any(self._holds_gpu_memory(item, depth - 1) for item in list(items)[:20])


def _is(value: Any, kinds: Any) -> bool:
    """`isinstance` would ask a proxy, such as Flask's `session`, what it stands for. The job can tell that."""
    return issubclass(type(value), kinds)


def _graph_depth(node: Any) -> int:
    depth = 0
    while node is not None and depth < 100_000 and type(node).__name__.startswith("Add"):
        node, depth = node.next_functions[0][0], depth + 1
    return depth


def _adding_line(name: str, files: list[str]) -> dict[str, Any] | None:
    word = re.escape(name.rpartition(".")[2])
    adds = re.compile(
        rf"\b{word}(\[.*\])?(\.(append|extend|insert|update|setdefault)\(|\s*\+=)|\b{word}\[.*\]\s*=[^=]|\b{word}\s*=.*\b{word}\b"
    )
    for file in files:
        for number, line in enumerate(linecache.getlines(file), 1):
            if adds.search(line.partition("#")[0]):
                return {"file": file, "line": number, "code": line.strip()[:QUOTED]}
    return None
