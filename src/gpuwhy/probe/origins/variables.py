"""What a variable holds, from the assignments that may have run before a place in the source."""

from __future__ import annotations

import ast
import builtins
import functools
import sys
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence

from . import arguments, libraries, members
from .objects import UNKNOWN, is_plain
from .scopes import END, LOOPS, Scope, around, called, done_at, start, statement_of
from .terms import NOTHING, Term, all_of, chosen, either, negated

if TYPE_CHECKING:
    from .tracer import Path, Tracer

Lazy = Callable[[], Term]


def variable(tracer: Tracer, node: Any, scope: Scope, path: Path) -> Term:
    return named(tracer, node.id, scope, start(node), path)


def named(tracer: Tracer, name: str, scope: Scope, at: tuple[int, int], path: Path = ()) -> Term:
    while not scope.owns(name):
        scope = tracer.stack.outer(scope)
        at = (scope.line, 0)
    live = scope.value(name, at)
    if live is UNKNOWN and scope.node is scope.file.tree and not scope.bindings(name) and name not in scope.names:
        live = vars(builtins).get(name, UNKNOWN)
    if path:
        return members.member(tracer, live, path, members.Name(name, scope, at))
    if tracer.only_live or (live is not UNKNOWN and not is_plain(live)):
        return Term(live)
    return assigned(tracer, name, scope, at, ()).checked(live)


def assigned(tracer: Tracer, name: str, scope: Scope, at: tuple[int, int], path: Path) -> Term:
    if any(shared == name for _, shared in scope.file.shared) and _is_assigned_elsewhere(name, scope):
        return NOTHING
    found: Lazy = functools.partial(arguments.parameter, tracer, name, scope, path)
    for node in sorted([*scope.bindings(name), *_executions(scope)], key=done_at):
        conditions = conditions_of(tracer, node, scope, at)
        if conditions is not None:
            found = after(tracer, found, conditions, functools.partial(_bound, tracer, name, node, scope, path))
    return found()


def _is_assigned_elsewhere(name: str, scope: Scope) -> bool:
    file = scope.file
    return any(shared == name and file.bindings.get((function, name)) for function, shared in file.shared)


def _executions(scope: Scope) -> Iterator[Any]:
    """These may assign to any global."""
    for call in scope.file.calls[scope.node] if scope.node is scope.file.tree else ():
        stores = (
            isinstance(getattr(call.parent, "ctx", None), ast.Store) or getattr(call.parent, "attr", "") == "update"
        )
        if called(call) == "exec" or (called(call) == "globals" and stores):
            yield call


def after(
    tracer: Tracer, previous: Lazy, conditions: Callable[[], Sequence[Term]], value: Callable[[Lazy], Term]
) -> Lazy:
    """The value after an assignment that runs under these conditions. It may be computed from the previous one."""
    previous = functools.lru_cache(maxsize=1)(previous)
    return lambda: tracer.deeper(lambda: chosen(all_of(conditions()), lambda: value(previous), previous))


def conditions_of(tracer: Tracer, node: Any, scope: Scope, at: tuple[int, int]) -> Callable[[], list[Term]] | None:
    """Under which the statement has run, given that the function has reached `at`. None if it cannot have."""

    def reaches(block: Sequence[Any]) -> bool:
        return bool(block) and block[0].lineno <= at[0] <= block[-1].end_lineno

    outers = list(around(node))
    repeats = any(isinstance(outer, LOOPS) and reaches([outer]) for outer, _ in outers)
    tests, doubtful = [], done_at(node) > at
    if doubtful and not repeats:
        return None
    for outer, child in outers:
        if isinstance(outer, ast.If) and child is not outer.test:
            own, other = (outer.body, outer.orelse) if child in outer.body else (outer.orelse, outer.body)
            if reaches(other) and not repeats:
                return None
            if not reaches(own):
                tests.append((outer.test, own is outer.body))
        elif isinstance(outer, (*LOOPS, ast.ExceptHandler, ast.IfExp, ast.BoolOp, ast.comprehension)):
            doubtful = doubtful or isinstance(outer, ast.comprehension) or not reaches([outer])
        elif type(outer).__name__ == "match_case":
            doubtful = doubtful or not reaches(outer.body)

    def terms() -> list[Term]:
        found = [(tracer.operand(test, scope), wanted) for test, wanted in tests]
        return [*(term if wanted else negated(term) for term, wanted in found), *[NOTHING] * doubtful]

    return terms


def _bound(tracer: Tracer, name: str, node: Any, scope: Scope, path: Path, previous: Lazy) -> Term:
    if isinstance(node, ast.Call):
        return libraries.configured(node, name, scope, path, previous) or either(NOTHING, previous())
    if not isinstance(node, ast.ImportFrom):
        return value_for(tracer, node, scope, path, previous)
    package = str(scope.names.get("__package__")).rsplit(".", node.level - 1)[0] if node.level else None
    module = sys.modules.get(".".join(filter(None, (package, node.module))), UNKNOWN)
    original = next(alias.name for alias in node.names if (alias.asname or alias.name) == name)
    return members.member(tracer, module, (original, *path))


def value_for(tracer: Tracer, target: Any, scope: Scope, path: Path, previous: Lazy) -> Term:
    """What the statement assigns to this target."""
    while isinstance(target.parent, (ast.Tuple, ast.List)):
        index = target.parent.elts.index(target)
        if any(isinstance(one, ast.Starred) for one in target.parent.elts[:index]):
            return NOTHING
        target, path = target.parent, (index, *path)
    statement = target.parent
    if isinstance(statement, ast.AugAssign):
        return NOTHING if path else tracer.operation(statement.op, previous(), tracer.operand(statement.value, scope))
    if isinstance(statement, (ast.Assign, ast.AnnAssign, ast.NamedExpr)):
        return tracer.term(statement.value, scope, path) if statement.value else previous()
    return NOTHING


def definition(name: str, scope: Scope, at: tuple[int, int] = END) -> Any:
    """The expression that was last given to a variable, by `=` or by `with`, in the order of the source."""
    earlier = [one for one in scope.bindings(name) if done_at(one) <= at]
    parent = max(earlier, key=done_at).parent if earlier else None
    if isinstance(parent, ast.withitem):
        return parent.context_expr
    return parent.value if isinstance(parent, (ast.Assign, ast.AnnAssign)) and statement_of(parent) is parent else None
