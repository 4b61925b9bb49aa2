"""Notes what argparse parses. A job may parse before it imports torch, so this imports only what start-up has."""

from __future__ import annotations

import sys
from _weakref import ref

from ..tracebacks import drop_wrapper_frame, hide_frames, reraise_signal_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..imports import Imports

MOST_PARSES = 20
# jsonargparse subclasses argparse's parser, but does not call its method.
_METHODS = {"argparse": "parse_known_args", "jsonargparse": "parse_args"}


class Parse:
    """One parse of the command line."""

    def __init__(self, parsers: list[Any], namespace: Any, rest: object, called_at: tuple[str, int]) -> None:
        self.parsers = parsers  # the one that was called, and then those of the subcommands
        self.namespace, self.rest, self.words = ref(namespace), rest, list(sys.argv[1:])
        self.values, self.called_at = _values(namespace), called_at


class Parses:
    def __init__(self, imports: Imports) -> None:
        self.done: list[Parse] = []
        self._running: list[Any] = []
        self._wrapped: list[tuple[Any, str, Any, Any]] = []
        for module, method in _METHODS.items():
            imports.after(module, lambda found, method=method: self._wrap(found, method))  # type: ignore[misc]

    def close(self) -> None:
        for kind, method, original, wrapper in self._wrapped:
            if vars(kind).get(method) is wrapper:
                setattr(kind, method, original)
        self.done.clear()

    def _wrap(self, module: Any, method: str) -> None:
        kind = getattr(module, "ArgumentParser", None)
        original = getattr(kind, method, None)
        if not original:
            return  # a file of the user's that has this name

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            outermost = not self._running
            self._running += args[:1]
            parsers = self._running
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                drop_wrapper_frame(error)
                raise
            finally:
                if outermost:
                    self._running = []
            if outermost:
                try:
                    self._note(parsers, args[1] if len(args) > 1 else kwargs.get("args"), result)
                except Exception as error:
                    reraise_signal_error(error)
            return result

        for name in ("__module__", "__name__", "__qualname__", "__doc__", "__annotations__"):
            setattr(wrapper, name, getattr(original, name))
        vars(wrapper).update(vars(original), __wrapped__=original)
        self._wrapped.append((kind, method, original, hide_frames(wrapper)))
        setattr(kind, method, wrapper)

    def _note(self, parsers: list[Any], given: Any, result: Any) -> None:
        frames: list[Any] = []
        frame = sys._getframe(2)
        while frame.f_back and len(frames) < 4:
            frames += [frame] * (frame.f_globals.get("__name__") != "argparse")
            frame = frame.f_back
        frames = frames or [frame]
        if len(self.done) < MOST_PARSES and self._is_command_line(given, [*frames, frame][:4]):
            namespace, rest = result if type(result) is tuple else (result, None)
            self.done.append(Parse(parsers, namespace, rest, (frames[0].f_code.co_filename, frames[0].f_lineno)))

    def _is_command_line(self, given: Any, callers: list[Any]) -> bool:
        """A library may take its own words out of it first."""
        if given is None or any(given is parse.rest for parse in self.done):
            return True
        readers = [frame.f_code.co_filename for frame in callers if "argv" in frame.f_code.co_names]
        if type(given) not in (list, tuple) or not readers:
            return False
        by_library = any("-packages" in file for file in readers)
        return list(given) == sys.argv[1:] or (by_library and all(word in sys.argv for word in given))


def _values(namespace: Any, prefix: str = "") -> dict[str, Any]:
    """The plain ones, by their dotted names."""
    values = {}
    for name, value in vars(namespace).items():
        if type(value) is type(namespace):
            values.update(_values(value, f"{prefix}{name}."))
        elif value is None or type(value) in (bool, int, float, str):
            values[prefix + name] = value
    return values
