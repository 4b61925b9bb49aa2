"""From a function's parameter to the argument that its caller gave."""

from __future__ import annotations

import ast
import functools
from typing import TYPE_CHECKING, Any

from . import calls, libraries
from .objects import ABSENT, UNKNOWN, full_name, is_a
from .scopes import Scope, called
from .stack import Site
from .terms import MISSING, NOTHING, Entry, Term, of_entry, present

if TYPE_CHECKING:
    from .tracer import Path, Tracer


def parameter(tracer: Tracer, name: str, scope: Scope, path: Path) -> Term:
    if not scope.has_parameter(name):
        return MISSING if scope.bindings(name) else NOTHING
    signature, site, ordered = scope.node.args, scope.caller(), scope.parameters
    if signature.kwarg and signature.kwarg.arg == name:
        is_left = path and type(path[0]) is str and not scope.has_parameter(path[0])
        return argument(tracer, site, path[0], None, path[1:]) if is_left else MISSING if path else NOTHING
    if signature.vararg and signature.vararg.arg == name:
        return (
            argument(tracer, site, None, len(ordered) + path[0], path[1:]) if path and type(path[0]) is int else NOTHING
        )
    given = argument(tracer, site, name, ordered.index(name) if name in ordered else None, path)
    defaults = dict(zip(reversed(ordered), reversed(signature.defaults)))
    defaults.update((one.arg, default) for one, default in zip(signature.kwonlyargs, signature.kw_defaults))
    if (
        given.now is not ABSENT
        or not defaults.get(name)
        or (
            path
            and argument(tracer, site, name, ordered.index(name) if name in ordered else None, ()).now is not ABSENT
        )
    ):
        return given
    if scope.file.installed and not path and not given.reads:
        given = addable(tracer, site, name)
    return present(given, lambda: tracer.term(defaults[name], tracer.stack.outer(scope), path))


def addable(tracer: Tracer, site: Any, name: str) -> Term:
    """A library's default is changed by naming the option in the user's call."""
    call, scope, _ = _resolved(tracer, site) if isinstance(site, Site) else (None, None, None)
    if not call or not scope or scope.file.installed:
        return MISSING
    details = {"code": scope.file.lines[call.lineno - 1].strip(), "call": called(call)}
    return of_entry(Entry("literal", name, ABSENT, scope.file.name, call.lineno, None, details))


def argument(tracer: Tracer, site: Any, name: str | None, position: int | None, path: Path = ()) -> Term:
    """`position` counts `self`. A site is a `Site`, or a function that gives the term for a name and a path."""
    if callable(site):
        return site(name, path) if name else MISSING
    if site and site.depth is not None:
        found = libraries.given_by(tracer, site.depth, name, path)
        if found:
            return found
        site = _resolved(tracer, site)
    if not site or not site.call:
        return NOTHING
    call, scope, _ = site
    for keyword in call.keywords:
        if name and keyword.arg == name:
            return tracer.term(keyword.value, scope, path)
    callee, bound = calls.callee_of(tracer, call, scope)
    found = MISSING
    if position is not None and call.args:
        found = (
            NOTHING if bound is None or position < bound else _positional(tracer, call, scope, position - bound, path)
        )
    for pack in (keyword.value for keyword in call.keywords if name and not keyword.arg):
        found = present(found, functools.partial(tracer.term, pack, scope, (name, *path)))
    # A partial, or a callee that is not known, may add arguments of its own.
    is_whole = bound is not None and not is_a(callee, functools.partial)
    return NOTHING if found.now is ABSENT and not is_whole else found


def _positional(tracer: Tracer, call: Any, scope: Scope, index: int, path: Path) -> Term:
    for number, given in enumerate(call.args[: index + 1]):
        if isinstance(given, ast.Starred):
            return tracer.term(given.value, scope, (index - number, *path)) if given is call.args[-1] else NOTHING
    return tracer.term(call.args[index], scope, path) if index < len(call.args) else MISSING


def _resolved(tracer: Tracer, site: Site) -> Site:
    """Of the calls on a frame's line, the one that led to the next frame."""
    stack = tracer.stack
    if site.depth is None:
        return site
    scope = stack.scope(site.depth)
    if not scope:
        return Site(None, None)
    code = stack.frames[site.depth - 1].f_code if site.depth else None
    constructs = not code or code.co_name == "__init__"

    def fits(call: Any) -> bool:
        callee, _ = calls.callee_of(tracer, call, scope)
        if callee is UNKNOWN:
            return called(call) == (code.co_name if code else "__init__")
        if is_a(callee, type):
            made = (
                stack.variables(site.depth - 1).get(code.co_varnames[0])
                if code and site.depth and code.co_argcount
                else tracer.subject
            )
            return is_a(made, callee) or not constructs
        return not full_name(callee).startswith("builtins.")

    found = [call for call in stack.running(site.depth) if fits(call)]
    if len(found) > 1:
        kinds = [kind.__name__ for kind in type(tracer.subject).__mro__] if constructs else []
        found = [call for call in found if called(call) in (code and code.co_name, "__init__", *kinds)]
    return Site(found[0], scope) if len(found) == 1 else Site(None, None)


def merged(tracer: Tracer, call: Any, scope: Scope, path: Path) -> Term:
    """Of the keywords of a call such as `dict(...)`, and the mappings that it is given. The last one wins."""
    for keyword in call.keywords:
        if keyword.arg == path[0]:
            return tracer.term(keyword.value, scope, path[1:])
    found = MISSING
    for source in reversed([*call.args, *(keyword.value for keyword in call.keywords if not keyword.arg)]):
        found = present(found, functools.partial(tracer.term, source, scope, path))
    return found
