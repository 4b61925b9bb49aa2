"""Call stacks, numbered, so that the record holds each once. No frame is kept: a frame keeps its tensors."""

from __future__ import annotations

import itertools
import linecache
import os
import sys
from types import CodeType, FrameType
from typing import Any, Callable, NamedTuple, Tuple

from . import tracebacks
from .frames import outwards
from .names import QUOTED

MOST_STACKS = 6000  # past this, a new stack is cut down to its innermost frames
MOST_FUNCTIONS = 10_000
INNER, OUTER = 40, 12  # the frames kept from each end of a deep stack

_PROBE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_STANDARD = os.path.normcase(os.path.dirname(os.__file__)) + os.sep


class Function(NamedTuple):
    code: CodeType  # kept, so that its id is not used again
    module: str
    installed: bool
    plumbing: bool  # torch or the standard library, where only the innermost line matters


Key = Tuple[Tuple[int, int], ...]  # the id of each frame's code, and its line; innermost first


def is_installed(file: str) -> bool:
    return _in_packages(file) or _is_standard(file)


def _in_packages(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def _is_standard(file: str) -> bool:
    return file.startswith("<frozen") or (os.path.normcase(file).startswith(_STANDARD) and not _in_packages(file))


class Stacks:
    def __init__(self, add: Callable[..., None]) -> None:
        self._add = add
        self._functions: dict[int, Function | None] = {}
        self._own: list[CodeType] = []
        self._frames: dict[tuple[int, int], int] = {}
        self._stacks: dict[Key, int] = {}
        self._keys: dict[int, Key] = {}
        self._numbers = itertools.count(1)

    def here(self) -> int:
        return self.number(self.key(sys._getframe(1)))

    def key(self, frame: FrameType | None) -> Key:
        return self.key_of(outwards(frame))

    def key_of(self, frames: list[FrameType]) -> Key:
        """Quick, because the frames belong to a thread that runs on."""
        functions = self._functions
        found: list[tuple[int, int]] = []
        for frame in frames:
            code = frame.f_code
            try:
                function = functions[id(code)]
            except KeyError:
                function = self._register(code, str(frame.f_globals.get("__name__")))
            if function:
                found.append((id(code), 0 if function.plumbing and found else frame.f_lineno or 0))
        return tuple(found)

    def of_trail(self, trail: list[tuple[CodeType, int, str]]) -> int:
        return self.number(tuple((id(code), line) for code, line, module in trail if self._register(code, module)))

    def function(self, key: Key) -> Function | None:
        return self._functions[key[0][0]] if key else None

    def frames(self, number: int) -> list[tuple[Function, int]]:
        """Each function of a numbered stack, and its line."""
        found = [(self._functions[code], line) for code, line in self._keys.get(number, ())]
        return [(function, line) for function, line in found if function]

    def number(self, key: Key) -> int:
        if key not in self._stacks:
            if len(self._stacks) >= MOST_STACKS:
                key = key[:3] if len(self._stacks) < 2 * MOST_STACKS else ()
            if key not in self._stacks:
                frames = [self._frame(place) for place in both_ends(key)]
                number = self._stacks[key] = next(self._numbers)
                self._keys[number] = key
                self._add("stack", id=number, frames=frames)
        return self._stacks[key]

    def _register(self, code: CodeType, module: str) -> Function | None:
        if id(code) in self._functions or len(self._functions) >= MOST_FUNCTIONS:
            return self._functions.get(id(code))
        file = code.co_filename
        function = None
        if (
            file == tracebacks.WRAPPER_FILE
            or file.startswith((_PROBE, "<frozen importlib"))
            or _only_calls(code, module)
        ):
            self._own.append(code)
        else:
            plumbing = module.partition(".")[0] == "torch" or _is_standard(file)
            function = Function(code, module, is_installed(file), plumbing)
        self._functions[id(code)] = function
        return function

    def _frame(self, place: tuple[int, int]) -> int:
        if place not in self._frames:
            function = self._functions[place[0]]
            assert function
            number = next(self._numbers)
            self._add("frame", id=number, **describe(function, place[1]))
            self._frames[place] = number
        return self._frames[place]


def _only_calls(code: CodeType, module: str) -> bool:
    return module == "torch.nn.modules.module" and code.co_name in ("_call_impl", "_wrapped_call_impl", "inner")


def both_ends(key: Key) -> Key:
    return key if len(key) <= INNER + OUTER else key[:INNER] + key[-OUTER:]


def describe(function: Function, line: int) -> dict[str, Any]:
    file = function.code.co_filename
    real = not file.startswith("<")
    # The text of `python -c` is part of the command line, which may hold secrets.
    text = linecache.getline(file, line).strip()[:QUOTED] if line and file != "<string>" else ""
    return {
        "file": absolute(file) if real else file,
        "line": line,
        "code": text,
        "function": function.code.co_name,
        "module": function.module,
        "installed": function.installed,
    }


def absolute(file: str) -> str:
    """Before Python 3.9 the script's own name is relative, to a folder that the job may have left."""
    return os.path.normpath(os.path.join(_STARTED_IN, file))


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""


_STARTED_IN = _current_folder()
