"""How a live object was made, although its constructor has returned."""

from __future__ import annotations

import ast
import functools
from typing import TYPE_CHECKING, Any, Iterator

from . import arguments, calls, libraries, variables, writes
from .objects import UNKNOWN, function_of, is_a, is_plain, stored
from .scopes import END, Scope, called, dotted, file_of, start
from .stack import Site
from .terms import MISSING, NOTHING, Term, all_of

if TYPE_CHECKING:
    from .tracer import Path, Tracer


def methods(tracer: Tracer, holder: Any, key: Any) -> Iterator[Scope]:
    """Those that name this key, as they run on this object."""
    if (
        holder is not UNKNOWN
        and not is_plain(holder)
        and not is_a(holder, type)
        and type(holder).__module__ != "argparse"
    ):
        for file, node, names in writes.methods_naming(holder, key):
            if not isinstance(node, ast.Lambda):
                yield _method(tracer, holder, file, node, names)


def _method(tracer: Tracer, holder: Any, file: Any, node: Any, names: dict[str, Any]) -> Scope:
    scope = tracer.stack.of(file, node, names)
    if not scope.parameters or scope.known.get(scope.parameters[0]) is holder:
        return scope
    if (id(holder), node) not in tracer.cache:
        scope = tracer.cache[id(holder), node] = tracer.stack.new(file, node, names, {scope.parameters[0]: holder})
        if node.name == "__init__":
            scope.caller = functools.partial(_constructor_call, tracer, holder, node)
    return tracer.cache[id(holder), node]  # type: ignore[no-any-return]


def _constructors(tracer: Tracer, holder: Any) -> Iterator[Scope | None]:
    for kind in type(holder).__mro__:
        function = function_of(vars(kind).get("__init__"))
        if function:
            file = file_of(function.__code__.co_filename)
            node = file and file.node_of(function.__code__)
            yield _method(tracer, holder, file, node, function.__globals__) if node else None


def _constructor_call(tracer: Tracer, holder: Any, node: Any) -> Any:
    """That of a base class is called by the one before it."""
    before: Scope | None = None
    for number, scope in enumerate(_constructors(tracer, holder)):
        if scope and scope.node is node:
            if not number:
                return libraries.maker_of(tracer, holder) or _creation(tracer, holder)
            found = [call for call in before.file.calls[before.node] if called(call) == "__init__"] if before else []
            return Site(found[0], before) if len(found) == 1 else None
        before = scope
    return None


def _assignments(tracer: Tracer, holder: Any) -> Iterator[tuple[Any, Scope]]:
    """The calls whose result went to a variable that holds this object now."""
    for scope in tracer.stack.own():
        for call in scope.file.calls[scope.node]:
            statement = call.parent
            if isinstance(statement, (ast.Assign, ast.AnnAssign)) and call.end_lineno <= scope.line:
                root, *keys = dotted(getattr(statement, "target", None) or statement.targets[0]).split(".")  # type: ignore[union-attr]
                after = (statement.end_lineno or 0, statement.end_col_offset or 0)
                if root and scope.owns(root) and stored(scope.value(root, after), *keys) is holder:
                    conditions = variables.conditions_of(tracer, call, scope, (scope.line, 0))
                    if conditions and all_of(conditions()).now is not False:
                        yield call, scope


def as_made(tracer: Tracer, holder: Any, path: Path) -> Term | None:
    found = list(_assignments(tracer, holder))
    return tracer.term(*found[0], path) if len(found) == 1 else None


def _creation(tracer: Tracer, holder: Any) -> Any:
    """Through a variable that holds it, or else the one call of its class in the functions that are running."""
    found = list(_assignments(tracer, holder))
    if not found:
        found = [
            (call, scope)
            for scope in tracer.stack.own()
            for call in scope.file.calls[scope.node]
            if called(call) == type(holder).__name__
            and call.lineno <= scope.line
            and isinstance(call.parent, (ast.Call, ast.keyword, ast.Attribute))
        ]
    return _through_factories(tracer, type(holder), *found[0]) if len(found) == 1 else None


def _through_factories(tracer: Tracer, kind: type, node: Any, scope: Scope, depth: int = 0) -> Any:
    if isinstance(node, ast.Name) and len(scope.bindings(node.id)) == 1:
        node = variables.definition(node.id, scope, start(node))
    if not isinstance(node, ast.Call) or depth > 3:
        return None
    callee, _ = calls.callee_of(tracer, node, scope)
    if callee is kind:
        return Site(node, scope)
    if libraries.is_instantiate(callee):
        return functools.partial(libraries.instantiated, tracer, node, scope, ())
    inner = calls.entered(tracer, node, scope)
    returns = inner.file.returns[inner.node] if inner else []
    sites = [_through_factories(tracer, kind, one.value, inner, depth + 1) for one in returns if inner]
    sites = [site for site in sites if site]
    return sites[0] if len(sites) == 1 else None


def of_class(tracer: Tracer, kind: type, path: Path) -> Term:
    """What the body of a class, or of a base of it, assigns."""
    for base in kind.__mro__:
        found = writes.class_of(base)
        if found and found[0].bindings.get((found[1], path[0])):
            return variables.assigned(tracer, path[0], tracer.stack.of(*found), END, path[1:])
        if path[0] in vars(base):
            return NOTHING
    return MISSING


def hyperparameter(tracer: Tracer, holder: Any, path: Path) -> Term:
    """Lightning's `save_hyperparameters` keeps the arguments of the constructor, or the one namespace it is given."""
    for scope in filter(None, _constructors(tracer, holder)):
        for call in (one for one in scope.file.calls[scope.node] if called(one) == "save_hyperparameters"):
            if call.args and not isinstance(call.args[0], ast.Constant):
                return tracer.term(call.args[0], scope, path)
            if scope.has_parameter(path[0]):
                return variables.assigned(tracer, path[0], scope, start(call), path[1:])
            return arguments.argument(tracer, scope.caller(), path[0], None, path[1:])
    return NOTHING
