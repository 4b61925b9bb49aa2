"""The job's frames at the moment of a trace, as scopes."""

from __future__ import annotations

import ast
import itertools
import sys
from types import FrameType
from typing import Any, Iterator, NamedTuple

from ..stacks import is_installed
from ..tracebacks import is_probe_frame
from .scopes import FUNCTIONS, File, Scope, file_of, locals_of, owner

_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


class Site(NamedTuple):
    """A call. One that is running has its frame's place on the stack, and may lack source."""

    call: Any
    scope: Scope | None
    depth: int | None = None


class Stack:
    """Innermost first, without the probe's own frames. A file is parsed only when one of its scopes is asked for."""

    def __init__(self) -> None:
        self.frames: list[FrameType] = []
        self._scopes: dict[Any, Scope | None] = {}
        self._made: list[Scope] = []
        frame = sys._getframe().f_back
        while frame:
            if not is_probe_frame(frame):
                self.frames.append(frame)
            frame = frame.f_back

    def close(self) -> None:
        for scope in self._made:
            scope.close()
        self.frames, self._scopes, self._made = [], {}, []

    def place(self, depth: int) -> str:
        """As `hydra.core.utils:run_job`."""
        frame = self.frames[depth] if depth < len(self.frames) else None
        return f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}" if frame else ""

    def find(self, *places: str, first: int = 0) -> int | None:
        return next((depth for depth in range(first, len(self.frames)) if self.place(depth).endswith(places)), None)

    def variables(self, depth: int) -> dict[str, Any]:
        """For a frame of a library's, whose source is not needed."""
        frame = self.frames[depth]
        scope = self.scope(depth) if "vars" in frame.f_code.co_names else None
        return scope.known if scope else locals_of(frame, None, None)

    def new(self, file: File, node: Any, names: dict[str, Any], known: dict[str, Any] | None = None) -> Scope:
        self._made.append(Scope(file, node, names, known))
        return self._made[-1]

    def scope(self, depth: int) -> Scope | None:
        if depth not in self._scopes:
            self._scopes[depth] = self._scope(depth) if depth < len(self.frames) else None
        return self._scopes[depth]

    def _scope(self, depth: int) -> Scope | None:
        frame = self.frames[depth]
        if frame.f_code.co_name in _COMPREHENSIONS:  # before Python 3.12 they have frames of their own
            outer = self.scope(depth + 1)
            if (
                not outer
                or not outer.frame
                or not any(one is frame.f_code for one in self.frames[depth + 1].f_code.co_consts)
            ):
                return None
            outer.known.update(locals_of(frame, None, None))
            return outer
        file = file_of(frame.f_code.co_filename)
        node = file and file.node_of(frame.f_code)
        if not file or not node:
            return None
        scope = self.new(file, node, frame.f_globals, {} if node is file.tree else locals_of(frame, file, node))
        scope.frame, scope.line, scope.caller = frame, frame.f_lineno or 0, lambda: Site(None, None, depth + 1)
        return scope

    def own(self) -> Iterator[Scope]:
        """The live scopes in the user's files, and those files' modules."""
        depths = [depth for depth, frame in enumerate(self.frames) if not is_installed(frame.f_code.co_filename)]
        live = [scope for scope in map(self.scope, depths) if scope]
        return iter(dict.fromkeys([*live, *(self.of(scope.file, scope.file.tree, scope.names) for scope in live)]))

    def of(self, file: File, node: Any, names: dict[str, Any]) -> Scope:
        """The innermost live run of this function or module, or else one of which nothing is known."""
        for depth, frame in enumerate(self.frames):
            scope = self.scope(depth) if frame.f_code.co_filename == file.name else None
            if scope and scope.node is node:
                return scope
        found = self._scopes[node] = self._scopes.get(node) or self.new(file, node, names)
        return found

    def outer(self, scope: Scope) -> Scope:
        """Where the names that it does not own are looked up."""
        node = owner(scope.node)
        while not isinstance(node, (*FUNCTIONS, ast.Module)):
            node = owner(node)
        found = self.of(scope.file, node, scope.names)
        if not found.frame and scope.frame:
            found.known.update(
                {name: scope.known[name] for name in scope.frame.f_code.co_freevars if name in scope.known}
            )
        return found

    def running(self, depth: int) -> list[Any]:
        """The calls that this frame may be making. From Python 3.11 on, that is known exactly."""
        scope, frame = self.scope(depth), self.frames[depth]
        calls = scope.file.calls[scope.node] if scope else []
        calls = [call for call in calls if call.lineno <= (frame.f_lineno or 0) <= call.end_lineno]
        if len(calls) > 1 and hasattr(frame.f_code, "co_positions"):
            _, line, _, column = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
            return [call for call in calls if (call.end_lineno, call.end_col_offset) == (line, column)]
        return calls
