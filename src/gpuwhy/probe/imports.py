"""Calls back when the job imports a module."""

from __future__ import annotations

import sys

from .tracebacks import drop_wrapper_frame, hide_frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable


class Imports:
    """A finder that finds nothing itself. The callbacks must not raise."""

    def __init__(self) -> None:
        self._before: dict[str, Callable[[], None]] = {}
        self._after: dict[str, list[Callable[[Any], None]]] = {}
        self._finding: set[str] = set()
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        self._after.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def before(self, name: str, callback: Callable[[], None]) -> None:
        if name in sys.modules:
            callback()
        else:
            self._before[name] = callback

    def after(self, name: str, callback: Callable[[Any], None]) -> None:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if name in sys.modules and not getattr(spec, "_initializing", False):
            callback(sys.modules[name])
            return
        if spec and name not in self._after:
            self._await_end(name, spec)
        self._after.setdefault(name, []).append(callback)

    def _await_end(self, name: str, spec: Any) -> None:
        """The module is halfway, as one that is importing torch is. Python marks its spec when it is whole."""
        kind, imports = type(spec), self

        def __setattr__(spec: Any, field: str, value: Any) -> None:
            object.__setattr__(spec, field, value)
            if field == "_initializing" and not value:
                spec.__class__ = kind
                for callback in imports._after.pop(name, ()) if name in sys.modules else ():
                    callback(sys.modules[name])

        spec.__class__ = type(kind.__name__, (kind,), {"__setattr__": __setattr__})

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._before:
            self._before.pop(name)()
        if name not in self._after or name in self._finding:
            return None
        self._finding.add(name)  # another tool's finder may ask all the finders in turn, as this one does
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module") and not isinstance(spec.loader, type):
            self._follow(name, spec.loader)
        return spec

    def _follow(self, name: str, loader: Any) -> None:
        original = loader.exec_module

        def exec_module(module: Any) -> None:
            ours = module.__name__ == name  # a loader may serve many modules
            if ours:
                vars(loader).pop("exec_module", None)
            try:
                original(module)
            except BaseException as error:
                drop_wrapper_frame(error)
                raise
            for callback in self._after.pop(name, ()) if ours else ():
                callback(sys.modules.get(name, module))

        if hasattr(loader, "__dict__"):
            loader.exec_module = hide_frames(exec_module)
