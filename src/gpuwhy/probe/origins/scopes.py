"""The job's source as syntax trees, and the functions in it with their variables."""

from __future__ import annotations

import ast
import collections
import functools
import inspect
import linecache
import re
import sys
import warnings
from types import CodeType, FrameType
from typing import Any, Callable, Iterator

from ..stacks import is_installed
from .objects import UNKNOWN, simplified

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
END = (sys.maxsize, 0)
LONGEST = 20_000  # lines of a file that is parsed

_NAME = "<gpuwhy origins>"
_UNSEEN = ("ignore", None, Warning, re.compile(_NAME), 0)


class File:
    """Each node gets a `parent`, and an `owner`: the function, class or module whose code it is."""

    def __init__(self, name: str, lines: list[str]) -> None:
        self.name, self.lines, self.installed = name, lines, is_installed(name)
        self.tree: Any = _parsed("".join(lines))
        vars(self.tree).update(parent=None, owner=None)
        self.definitions: list[Any] = []
        self.calls: dict[Any, list[Any]] = collections.defaultdict(list)  # by owner
        self.bindings: dict[tuple[Any, str], list[Any]] = collections.defaultdict(list)  # by owner and name
        self.stores: list[Any] = []  # attributes and items that are assigned to
        self.returns: dict[Any, list[Any]] = collections.defaultdict(list)
        self.shared: set[tuple[Any, str]] = set()  # declared global or nonlocal
        waiting = [self.tree]
        while waiting:
            node = waiting.pop()
            self._index(node)
            body = node.body if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Module)) else []
            inside = set(map(id, body if isinstance(body, list) else [body]))
            for child in reversed(list(ast.iter_child_nodes(node))):
                # Contexts and operators are shared by all trees of the process, and must stay as they are.
                if child._fields:
                    vars(child).update(parent=node, owner=node if id(child) in inside else node.owner)
                    waiting.append(child)

    def _index(self, node: Any) -> None:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                self.bindings[owner(node), node.id].append(node)
        elif isinstance(node, (ast.Attribute, ast.Subscript)):
            self.stores += [node] * isinstance(node.ctx, ast.Store)
        elif isinstance(node, ast.Call):
            self.calls[owner(node)].append(node)
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            self.definitions.append(node)
        elif isinstance(node, (ast.Return, ast.Yield, ast.YieldFrom)):
            self.returns[owner(node)].append(node)
        elif isinstance(node, (ast.Global, ast.Nonlocal)):
            self.shared.update((owner(node), name) for name in node.names)
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                self.bindings[owner(node), (alias.asname or alias.name).partition(".")[0]].append(node)

    def node_of(self, code: CodeType) -> Any:
        if code.co_name == "<module>":
            return self.tree
        found = [
            node
            for node in self.definitions
            if getattr(node, "name", "<lambda>") == code.co_name
            and min(one.lineno for one in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
        ]
        return found[0] if len(found) == 1 else None


def _parsed(text: str) -> Any:
    """Python has warned of this source once already. `catch_warnings` would make the job's own warnings show again."""
    filters: Any = warnings.filters
    filters.insert(0, _UNSEEN)
    try:
        return ast.parse(text, _NAME)
    finally:
        filters.remove(_UNSEEN)


@functools.lru_cache(maxsize=64)
def file_of(name: str) -> File | None:
    lines = linecache.getlines(name) if name != "<string>" else []
    try:
        return File(name, lines) if 0 < len(lines) <= LONGEST else None
    except (SyntaxError, ValueError, RecursionError):
        return None


def owner(node: Any) -> Any:
    return node.owner


def around(node: Any) -> Iterator[tuple[Any, Any]]:
    """Each node of the same function that holds this one, innermost first, with its child that does."""
    while node.parent is not None and node.parent is not node.owner:
        yield node.parent, node
        node = node.parent


def statement_of(node: Any) -> Any:
    return next((one for one in (node, *(outer for outer, _ in around(node))) if isinstance(one, ast.stmt)), node)


def start(node: Any) -> tuple[int, int]:
    return node.lineno, node.col_offset


def done_at(target: Any) -> tuple[int, int]:
    """The place from which an assignment has taken effect."""
    statement = statement_of(target)
    last = target if hasattr(statement, "body") else statement
    return last.end_lineno, last.end_col_offset


def called(call: Any) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def dotted(node: Any) -> str:
    """`self.args` for that expression, and "" for one that is no chain of names."""
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}" if dotted(node.value) else ""
    return node.id if isinstance(node, ast.Name) else ""


def index_of(node: Any) -> Any:
    return node.slice.value if type(node.slice).__name__ == "Index" else node.slice  # Python 3.8 wraps it


class Scope:
    """One run of a function, a class body or a module. It is live while its frame is on the stack."""

    def __init__(self, file: File, node: Any, names: dict[str, Any], known: dict[str, Any] | None = None) -> None:
        self.file, self.node, self.names = file, node, names  # `names` are the module's
        self.known = dict(known or {})  # the present values of its own variables
        self.frame: FrameType | None = None
        self.line = END[0]  # that it has reached
        self.caller: Callable[[], Any] = lambda: None  # gives what `arguments.argument` takes as a site

    @property
    def parameters(self) -> list[str]:
        """Those that can be given by position."""
        signature = getattr(self.node, "args", None)
        return [one.arg for one in (*signature.posonlyargs, *signature.args)] if signature else []

    def has_parameter(self, name: str) -> bool:
        signature = getattr(self.node, "args", None)
        others = (*signature.kwonlyargs, signature.vararg, signature.kwarg) if signature else ()
        return name in self.parameters or any(one and one.arg == name for one in others)

    def bindings(self, name: str) -> list[Any]:
        return self.file.bindings.get((self.node, name), [])

    def owns(self, name: str) -> bool:
        local = self.has_parameter(name) or self.bindings(name)
        return self.node is self.file.tree or bool(local and (self.node, name) not in self.file.shared)

    def value(self, name: str, at: tuple[int, int]) -> Any:
        """What the variable held at that place, which it no longer does if it was assigned to since."""
        if any(at < done_at(one) < (self.line, 0) for one in self.bindings(name)):
            return UNKNOWN
        return simplified((self.names if self.node is self.file.tree else self.known).get(name, UNKNOWN))

    def close(self) -> None:
        """Let go of the job's objects, whatever cycle this is part of."""
        self.known, self.names, self.frame, self.caller = {}, {}, None, lambda: None


def locals_of(frame: FrameType, file: File | None, node: Any) -> dict[str, Any]:
    """Before Python 3.13, `f_locals` refills the very dict that `locals()` hands to the job."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED or sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    asking = {"locals", "vars", "exec", "eval"} & set(frame.f_code.co_names)
    if asking == {"vars"} and file and node:
        asking = {"vars" for call in file.calls[node] if called(call) == "vars" and not call.args}
    if asking or sys.gettrace():
        return {}
    snapshot = frame.f_locals
    found = dict(snapshot)
    snapshot.clear()
    return found
