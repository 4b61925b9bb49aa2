"""Follows an expression of the job's source backwards, to the things that the user can set.

A `path` is the attributes and items that are wanted of an expression's value: to follow `cfg.data.workers` is to
follow `cfg` with the path ("data", "workers"). Each step is held against the live value wherever there is one.
"""

from __future__ import annotations

import ast
import operator
import os
import sys
from typing import Any, Callable, Sequence, Tuple

from . import calls, rows, variables, writes
from .objects import UNKNOWN, is_plain
from .parsers import Parse
from .scopes import Scope, dotted, index_of
from .stack import Stack
from .terms import MISSING, NOTHING, Entry, Term, chosen, combined, computed, negated, of_entry, present, truth

MOST_STEPS, DEEPEST = 6000, 80
FRAMES_A_STEP, SPARE_FRAMES = 13, 100

_BEGUN = Term(UNKNOWN)

Path = Tuple[Any, ...]

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: lambda left, right: left * right if str not in (type(left), type(right)) else UNKNOWN,
    ast.Div: lambda left, right: os.path.join(left, right) if type(left) is str else left / right,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: lambda left, right: left % right if type(left) is not str else UNKNOWN,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda left, right: left in right,
    ast.NotIn: lambda left, right: left not in right,
}
# Of a device and of a path, which count as their text.
_OF_TEXT: dict[str, Callable[[str], str]] = {"type": lambda text: text.partition(":")[0], "parent": os.path.dirname}


class Tracer:
    """For one moment of the job. `made` holds the entries behind the fields of objects that were traced earlier."""

    def __init__(self, parses: Sequence[Parse], made: dict[int, tuple[Any, dict[str, Term]]], subject: Any) -> None:
        self.stack, self.parses, self.made = Stack(), parses, made
        self.subject = subject  # the object whose method the innermost frame is calling
        self.has_gpu = True
        self.only_live = False  # names are looked up, and not followed
        self.places: dict[tuple[int, Any], Callable[[], Term] | None] = {}  # whose writes are being followed
        self.cache: dict[Any, Any] = {}
        self._terms: dict[tuple[Any, ...], Term] = {}
        self.steps = self._depth = 0
        self._deepest = min(DEEPEST, (sys.getrecursionlimit() - len(self.stack.frames) - SPARE_FRAMES) // FRAMES_A_STEP)

    @property
    def own_modules(self) -> list[tuple[str, dict[str, Any], str]]:
        if "modules" not in self.cache:
            self.cache["modules"] = writes.own_modules()
        return self.cache["modules"]  # type: ignore[no-any-return]

    def close(self) -> None:
        self.stack.close()
        self.subject, self.places, self.cache, self._terms = None, {}, {}, {}

    def term(self, node: Any, scope: Scope, path: Path = ()) -> Term:
        key = (node, scope, path)
        if self.only_live or self._terms.get(key) is _BEGUN:  # it leads back to itself
            outer, self.only_live = self.only_live, True
            found = NOTHING if isinstance(node, ast.Call) else self._term(node, scope, path)
            self.only_live = outer
            return found
        if key not in self._terms:
            self._terms[key] = _BEGUN
            self._terms[key] = self.deeper(lambda: self._term(node, scope, path))
        return self._terms[key]

    def deeper(self, find: Callable[[], Term]) -> Term:
        """Every recursion passes here, so that no source can make a trace long, or overflow the job's stack."""
        if self.steps > MOST_STEPS or self._depth > self._deepest:
            return NOTHING
        self.steps, self._depth = self.steps + 1, self._depth + 1
        try:
            return find()
        finally:
            self._depth -= 1

    def operand(self, node: Any, scope: Scope) -> Term:
        """The 2 of `workers * 2` is no setting."""
        return Term(node.value) if isinstance(node, ast.Constant) else self.term(node, scope)

    def _term(self, node: Any, scope: Scope, path: Path) -> Term:
        if isinstance(node, ast.Name):
            return variables.variable(self, node, scope, path)
        if isinstance(node, ast.Attribute):
            if node.attr in _OF_TEXT and type((text := self.term(node.value, scope)).now) is str:
                return computed(_OF_TEXT[node.attr], text)
            return self.term(node.value, scope, path if node.attr == "__dict__" and path else (node.attr, *path))
        if isinstance(node, ast.Subscript):
            return self._item(node, scope, path)
        if isinstance(node, ast.Call):
            return calls.result(self, node, scope, path)
        if isinstance(node, ast.IfExp):
            follow = (lambda one, scope: self.term(one, scope, path)) if path else self.operand
            test = self.operand(node.test, scope)
            return chosen(test, lambda: follow(node.body, scope), lambda: follow(node.orelse, scope))
        if isinstance(node, ast.NamedExpr):
            return self.term(node.value, scope, path)
        return self._part(node, scope, path) if path else self._scalar(node, scope)

    def _item(self, node: Any, scope: Scope, path: Path) -> Term:
        if path == (rows.ROWS,) and not isinstance(index_of(node), ast.Constant):
            return rows.of_index(self, index_of(node), scope)
        index = self.operand(index_of(node), scope)
        if dotted(node.value) in calls.ENVIRON:
            return NOTHING if path else calls.environment(self, index.now)
        if isinstance(node.value, ast.Dict) and not path and index.reads and None not in node.value.keys:
            parts = [self.operand(one, scope) for one in (*node.value.keys, *node.value.values)]
            half = len(parts) // 2
            return computed(lambda key, *all: dict(zip(all[:half], all[half:]))[key], index, *parts)
        return self.term(node.value, scope, (index.now, *path)) if type(index.now) in (str, int) else NOTHING

    def _part(self, node: Any, scope: Scope, path: Path) -> Term:
        if isinstance(node, ast.Dict):
            return self._of_pairs(list(zip(node.keys, node.values)), scope, path)
        if isinstance(node, (ast.Tuple, ast.List)) and type(path[0]) is int:
            plain = 0 <= path[0] < len(node.elts) and not any(isinstance(one, ast.Starred) for one in node.elts)
            return self.term(node.elts[path[0]], scope, path[1:]) if plain else NOTHING
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or) and len(node.values) == 2:
            first = self.term(node.values[0], scope).now
            return NOTHING if first is UNKNOWN else self.term(node.values[truth(first) is False], scope, path)
        return rows.of_expression(self, node, scope) if path == (rows.ROWS,) else NOTHING

    def _of_pairs(self, pairs: list[tuple[Any, Any]], scope: Scope, path: Path) -> Term:
        if not pairs:
            return MISSING
        (key, value), earlier = pairs[-1], pairs[:-1]
        if key is None:
            return present(self.term(value, scope, path), lambda: self._of_pairs(earlier, scope, path))
        name = self.operand(key, scope).now
        if not is_plain(name):
            return NOTHING
        return self.term(value, scope, path[1:]) if name == path[0] else self._of_pairs(earlier, scope, path)

    def _scalar(self, node: Any, scope: Scope) -> Term:
        if isinstance(node, ast.Constant):
            return literal(node, scope)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, (ast.Not, ast.USub)):
            inner = self.operand(node.operand, scope)
            return negated(inner) if isinstance(node.op, ast.Not) else computed(operator.neg, inner)
        if isinstance(node, ast.BinOp):
            return self.operation(node.op, self.operand(node.left, scope), self.operand(node.right, scope))
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            return self.operation(node.ops[0], self.operand(node.left, scope), self.operand(node.comparators[0], scope))
        if isinstance(node, ast.BoolOp):
            stops_at = isinstance(node.op, ast.Or)
            return combined(lambda *all: _first(stops_at, all), *(self.operand(one, scope) for one in node.values))
        if isinstance(node, (ast.Tuple, ast.List, ast.Set)) and len(node.elts) < 10:
            return combined(lambda *all: all, *(self.operand(one, scope) for one in node.elts))
        if isinstance(node, ast.JoinedStr):
            return computed(lambda *all: "".join(all), *(self.operand(one, scope) for one in node.values))
        if isinstance(node, ast.FormattedValue) and node.conversion == -1 and not node.format_spec:
            return computed(str, self.term(node.value, scope))
        return NOTHING

    def operation(self, kind: Any, left: Term, right: Term) -> Term:
        if isinstance(kind, (ast.Is, ast.IsNot)):
            same = isinstance(kind, ast.Is)
            return combined(
                lambda *both: UNKNOWN if any(one is UNKNOWN for one in both) else (both[0] is both[1]) == same,
                left,
                right,
            )
        # If `size // ranks` turns out to equal a size other than 0, there is one rank. If not, the term is dropped.
        if right.now is UNKNOWN and isinstance(kind, (ast.Mult, ast.Div, ast.FloorDiv)) and truth(left.now):
            right = Term(1)
        return computed(OPERATORS[type(kind)], left, right) if type(kind) in OPERATORS else NOTHING


def _first(stops_at: bool, values: Sequence[Any]) -> Any:
    """`or` stops at a true value, and `and` at a false one."""
    doubtful = False
    for value in values:
        if truth(value) is stops_at:
            return UNKNOWN if doubtful and type(value) is not bool else value
        doubtful = doubtful or truth(value) is None
    return UNKNOWN if doubtful else values[-1]


def literal(node: Any, scope: Scope) -> Term:
    if scope.file.installed or not is_plain(node.value) or node.lineno != node.end_lineno:
        return Term(node.value)
    line = scope.file.lines[node.lineno - 1]
    before, text = (
        line.encode()[a:b].decode() for a, b in ((0, node.col_offset), (node.col_offset, node.end_col_offset))
    )
    details = {"code": line.strip(), "text": text}
    return of_entry(
        Entry("literal", _name_of(node), node.value, scope.file.name, node.lineno, len(before.lstrip()), details)
    )


def _name_of(value: Any) -> str:
    parent = value.parent
    if isinstance(parent, ast.Dict) and value in parent.values:
        return str(getattr(parent.keys[parent.values.index(value)], "value", ""))
    target = getattr(parent, "targets", [getattr(parent, "target", None)])[0]
    return dotted(target) or getattr(parent, "arg", None) or ""
