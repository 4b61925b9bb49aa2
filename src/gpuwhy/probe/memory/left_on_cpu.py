"""After a crash on mixed devices: which tensor or layer was left on the CPU, and why `.to()` missed it."""

from __future__ import annotations

import linecache
import re
from types import FrameType
from typing import Any, Iterator

from .. import source
from ..names import QUOTED
from ..stacks import is_installed

_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*|\[(?:\d+|'\w+'|\"\w+\")\])*")
_MOVE = r"\.(?:to\(|cuda\()"


class LeftOnCpu:
    def __init__(self, torch: Any, calls: list[tuple[FrameType, int]]) -> None:
        """`calls` holds each frame and its line, outermost first."""
        self._tensor, self._module = torch.Tensor, torch.nn.Module
        self._calls = [(frame, line, source.variables(frame)) for frame, line in calls]
        self._own = [call for call in self._calls if not is_installed(call[0].f_code.co_filename)]
        selves = [known.get("self") for _, _, known in self._calls]
        self._modules = [value for value in selves if isinstance(value, self._module)]

    def find(self) -> dict[str, Any] | None:
        return self._unregistered_layer() or self._layer_left_behind() or self._tensor_left_behind()

    def _on_cpu(self, value: Any) -> bool:
        if isinstance(value, self._module):
            weights = list(value.parameters())
            return bool(weights) and all(weight.device.type == "cpu" for weight in weights)
        # A CPU tensor with no dimensions mixes freely with others.
        return isinstance(value, self._tensor) and value.device.type == "cpu" and value.dim() > 0

    def _unregistered_layer(self) -> dict[str, Any] | None:
        for owner, layer in zip(self._modules, self._modules[1:]):
            if self._on_cpu(layer) and not self._on_cpu(owner) and all(layer is not part for part in owner.modules()):
                for name, value in vars(owner).items():
                    items = value.values() if isinstance(value, dict) else value
                    if isinstance(value, (list, tuple, dict)) and any(item is layer for item in items):
                        how = "module-dict" if isinstance(value, dict) else "module-list"
                        return {"name": f"self.{name}", "why": how, **self._assignment(owner, name)}
        return None

    def _layer_left_behind(self) -> dict[str, Any] | None:
        layer = next((module for module in self._modules if self._on_cpu(module)), None)
        if layer is None:
            return None
        for frame, line, known in reversed(self._own):
            for name, value, _ in _named(source.statement(frame, line), known):
                if value is layer:
                    return {"name": name, "why": "layer", "kind": type(layer).__name__, **_place(frame, line)}
        return {"name": type(layer).__name__, "why": "layer", "kind": type(layer).__name__}

    def _tensor_left_behind(self) -> dict[str, Any] | None:
        """Start at the line that failed, and follow the tensor out through the callers that passed it in."""
        found: dict[str, Any] | None = None
        left_on_cpu = None
        for frame, line, known in reversed(self._own):
            for name, value, owner in _named(source.statement(frame, line), known):
                if (
                    not isinstance(value, self._tensor)
                    or not self._on_cpu(value)
                    or (found and value is not left_on_cpu)
                ):
                    continue
                left_on_cpu, found = value, {"name": name, "shape": list(value.shape), "why": "never-moved"}
                found.update(
                    _last_line(frame, line, rf"(?:for\s.*)?(?<![\w.]){re.escape(name)}\b[\w\s,()]*(=[^=]|in\s)")
                )
                field = name.rpartition(".")[2]
                if isinstance(owner, self._module) and vars(owner).get(field) is value:
                    return {**found, "why": "attribute", **self._assignment(owner, field)}
                discarded = _last_line(frame, line, rf"^\s*{re.escape(name)}{_MOVE}")
                if discarded:
                    return {**found, "why": "discarded", **discarded}
                break
        return found

    def _assignment(self, owner: Any, name: str) -> dict[str, Any]:
        for kind in type(owner).__mro__:
            code = getattr(vars(kind).get("__init__"), "__code__", None)
            if code and name in code.co_names:
                for line in range(code.co_firstlineno, code.co_firstlineno + 300):
                    text = linecache.getline(code.co_filename, line)
                    if re.match(rf"\s*self\.{re.escape(name)}\s*(:.*)?=[^=]", text):
                        return {"file": code.co_filename, "line": line, "code": text.strip()[:QUOTED]}
        return {}


def _named(text: str, known: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Each name in a statement, its value, and what holds it. What the statement assigns to is left out."""
    text = (
        re.sub(r"^[\w\s,.()]+=(?!=)", "", text) if re.match(r"\s*\(?[\w.]+(\s*,\s*[\w.]+)*\)?\s*=[^=]", text) else text
    )
    for match in _NAME.finditer(text):
        first, *rest = re.findall(r"\.?\w+|\[.*?\]", match[0])
        name, value, owner = first, known.get(first, source.MISSING), None
        for part in rest:
            inner = _item(value, part.strip("[]'\"")) if part[0] == "[" else source.attribute(value, part[1:])
            if inner is source.MISSING or hasattr(inner, "__get__"):
                break
            name, value, owner = name + part, inner, value
        if value is not source.MISSING and not re.match(re.escape(name) + _MOVE, text[match.start() :]):
            yield name, value, owner


def _item(container: Any, index: str) -> Any:
    if isinstance(container, (list, tuple)) and index.isdigit() and int(index) < len(container):
        return container[int(index)]
    return source.attribute(getattr(container, "__dict__", {}).get("data", container), index)


def _place(frame: FrameType, line: int) -> dict[str, Any]:
    file = frame.f_code.co_filename
    return {"file": file, "line": line, "code": linecache.getline(file, line).strip()[:QUOTED]}


def _last_line(frame: FrameType, before: int, pattern: str) -> dict[str, Any]:
    for line in range(before - 1, frame.f_code.co_firstlineno - 1, -1):
        if re.search(pattern, linecache.getline(frame.f_code.co_filename, line)):
            return _place(frame, line)
    return {}
