"""What an attribute or an item holds: what it began with, and then whatever may have been written to it."""

from __future__ import annotations

import ast
import functools
import re
import sys
from typing import TYPE_CHECKING, Any, Callable, Iterator, NamedTuple

from ..stacks import is_installed
from . import arguments, calls, instances, libraries, variables, writes
from .objects import ABSENT, UNKNOWN, fields_of, function_of, is_a, is_named, is_plain, stored
from .scopes import END, Scope, around, dotted, file_of, owner
from .terms import NOTHING, Term, either, present
from .writes import OPTIONS, Write

if TYPE_CHECKING:
    from .tracer import Path, Tracer


class Name(NamedTuple):
    """The variable with which an expression such as `cfg.data.workers` begins."""

    name: str
    scope: Scope
    at: tuple[int, int]


def member(tracer: Tracer, value: Any, path: Path, name: Name | None = None) -> Term:
    holders = [value]
    for depth, key in enumerate(path):
        holders.append(stored(holders[-1], key))
        if is_a(holders[-1], property, functools.cached_property):
            getter = function_of(stored(holders[-1], "fget" if is_a(holders[-1], property) else "func"))
            scope = None if tracer.only_live else calls.scope_of(tracer, getter, holders[-2])
            return calls.returned(tracer, scope, path[depth + 1 :]) if scope else NOTHING
    actual = holders.pop()
    if tracer.only_live or not (actual is UNKNOWN or actual is ABSENT or is_plain(actual)):
        return Term(actual)
    return tracer.deeper(lambda: _at(tracer, holders, path, name)).checked(actual)


def _at(tracer: Tracer, holders: list[Any], path: Path, name: Name | None) -> Term:
    """`path[len(holders) - 1]` is the key in the last of the holders, and the rest of it is wanted of that."""
    if not holders:
        return variables.assigned(tracer, *name, path) if name else NOTHING
    holder, own = holders[-1], path[len(holders) - 1 :]
    place, is_live = (id(holder), own), not (holder is UNKNOWN or holder is ABSENT or is_plain(holder))

    def initial() -> Term:
        found = _initial(tracer, holder, own) if is_live else None
        found = found or _at(tracer, holders[:-1], path, name)
        return (is_live and found.now is UNKNOWN and instances.as_made(tracer, holder, own)) or found

    if is_live and place in tracer.places:
        return tracer.deeper(tracer.places[place] or initial)
    label = str(path[len(holders) - 2] if len(holders) > 1 else name and name.name)
    if is_live:
        written = list(_writes_to(tracer, holders, own[0], label, name))
    else:
        same = name and len(holders) == 1
        written = [(one, name.scope, name.at, False) for one in _in_scope(name, own[0])] if name and same else []

    def within(previous: Callable[[], Term] | None, find: Callable[[], Any]) -> Any:
        """Meanwhile, to read this very place is to read its previous value."""
        if not is_live:
            return find()
        outer, tracer.places[place] = tracer.places.get(place, ABSENT), previous
        try:
            return find()
        finally:
            tracer.places.pop(place) if outer is ABSENT else tracer.places.update({place: outer})

    def step(previous: variables.Lazy, write: Write, scope: Scope, at: Any, doubtful: bool) -> variables.Lazy:
        conditions = variables.conditions_of(tracer, write.node, scope, at)
        if conditions is None:
            return previous
        previous = functools.lru_cache(maxsize=1)(previous)
        if write.how == "any" and _copied_from(write):  # the loop runs for this key if the source has it
            conditions = variables.conditions_of(tracer, _copied_from(write), scope, at) or list
        return variables.after(
            tracer,
            previous,
            lambda: [*within(previous, conditions), *[NOTHING] * doubtful],
            lambda _: within(previous, lambda: _value(tracer, write, scope, own, previous)),
        )

    found: variables.Lazy = functools.partial(within, None, initial)
    for one in written:
        found = step(found, *one)
    return found()


def _initial(tracer: Tracer, holder: Any, path: Path) -> Term | None:
    found = libraries.entry_of(tracer, holder, path)
    if found:
        return found
    if is_a(holder, type(sys)):
        name = stored(holder, "__file__")
        file = file_of(name) if type(name) is str and not is_installed(name) else None
        scope = file and tracer.stack.of(file, file.tree, vars(holder))
        return variables.assigned(tracer, path[0], scope, (scope.line, 0), path[1:]) if scope else NOTHING
    if is_a(holder, type):
        return instances.of_class(tracer, holder, path)
    if path[0] == "hparams" and len(path) > 1:
        return instances.hyperparameter(tracer, holder, path[1:])
    inherited = stored(type(holder), path[0])
    if is_plain(inherited) and path[0] not in fields_of(holder):
        return instances.of_class(tracer, type(holder), path)
    return None


def _in_scope(name: Name, key: Any) -> Iterator[Write]:
    found = [one for one in writes.writes_in(name.scope.file, key) if owner(one.node) is name.scope.node]
    return iter(sorted((one for one in found if dotted(one.holder) == name.name), key=lambda one: one.node.lineno))


def _writes_to(
    tracer: Tracer, holders: list[Any], key: Any, label: str, name: Name | None
) -> Iterator[tuple[Write, Scope, Any, bool]]:
    """Each with its scope, the place that this has reached, and whether it may not have run at all."""
    holder = holders[-1]
    if is_a(holder, type(sys)) and is_installed(str(stored(holder, "__file__"))):
        return
    methods = [scope for one in holders[-2:] for scope in instances.methods(tracer, one, key)]
    methods = [scope for scope in methods if not _is_unused_setter(tracer, scope)]
    live = [scope for scope in reversed(list(tracer.stack.own())) if scope.frame]
    live += [name.scope] if name and name.scope.frame else []
    constructors = [scope for scope in methods if scope.node.name == "__init__" and not scope.frame]
    scopes = list(dict.fromkeys([*constructors, *live, *methods]))
    for scope in scopes:
        ran = bool(scope.frame) or scope in constructors
        for write in _writes_of(tracer, scope.file, key).get(scope.node, ()):
            if (write.how == "key" or scope in live or not scope.file.installed) and _hits(
                tracer, write, scope, holder, label
            ):
                yield write, scope, (scope.line, 0), not ran
    seen = {scope.node for scope in scopes}
    for file, names in _files(tracer, key):
        for node, found in _writes_of(tracer, file, key).items():
            for write in found if node not in seen else ():
                scope = tracer.stack.of(file, node, names)
                if dotted(write.holder) != "self" and _hits(tracer, write, scope, holder, label):
                    if isinstance(write.holder, ast.Name) and node is not file.tree:
                        scope = tracer.stack.new(file, node, names, {write.holder.id: holder})
                    yield write, scope, END, node is not file.tree


def _is_unused_setter(tracer: Tracer, scope: Scope) -> bool:
    """A library offers one to its users, as `TrainingArguments.set_dataloader`."""
    is_setter = scope.file.installed and scope.node.name.startswith("set_")
    return is_setter and not any(scope.node.name in text for _, _, text in tracer.own_modules)


def _files(tracer: Tracer, key: Any) -> Any:
    if ("files", key) not in tracer.cache:
        found = [(file_of(name), names) for name, names, text in tracer.own_modules if writes.may_write(text, key)]
        tracer.cache["files", key] = [(file, names) for file, names in found if file]
    return tracer.cache["files", key]


def _writes_of(tracer: Tracer, file: Any, key: Any) -> dict[Any, list[Write]]:
    """By the function that holds them."""
    if (file, key) not in tracer.cache:
        found: dict[Any, list[Write]] = {}
        for write in sorted(writes.writes_in(file, key), key=lambda one: one.node.lineno):
            found.setdefault(owner(write.node), []).append(write)
        tracer.cache[file, key] = found
    return tracer.cache[file, key]  # type: ignore[no-any-return]


def _hits(tracer: Tracer, write: Write, scope: Scope, holder: Any, label: str) -> bool:
    """Where the object that is written to is gone or unknown, its name must tell."""
    has_items = hasattr(type(holder), "__setitem__")
    if (write.by_attribute and type(holder) in (dict, list, tuple)) or not (write.by_attribute or has_items):
        return False
    root, *keys = dotted(write.holder).split(".")
    if not root:
        indexed = isinstance(write.holder, ast.Subscript) and write.how == "key"
        target = tracer.term(write.holder, scope).now if indexed else None
        return target is holder or target is UNKNOWN
    while not scope.owns(root):
        scope = tracer.stack.outer(scope)
    target = stored(scope.value(root, (scope.line, 0)), *keys)
    if target is not UNKNOWN and not is_a(target, property):
        return target is holder
    last = [root, *keys][-1]
    is_options = OPTIONS.fullmatch(label) or is_named(holder, "Namespace", "DictConfig")
    if write.how != "key" and re.search("kw", last + label):
        return False  # every function has its own `kwargs`
    return last == label or bool(is_options and OPTIONS.fullmatch(last))


def _copied_from(write: Write) -> Any:
    """The loop of `for key, value in source.items(): setattr(holder, key, value)`."""
    loop = next((outer for outer, _ in around(write.node) if isinstance(outer, ast.For)), None)
    value = write.source or getattr(write.node.parent, "value", None)
    if not loop or [dotted(one) for one in getattr(loop.target, "elts", ())] != [dotted(write.key), dotted(value)]:
        return None
    is_items = isinstance(loop.iter, ast.Call) and getattr(loop.iter.func, "attr", None) == "items"
    return loop if is_items and len(loop.body) == 1 and dotted(value) else None


def _value(tracer: Tracer, write: Write, scope: Scope, path: Path, previous: Callable[[], Term]) -> Term:
    if write.how == "merge":
        merged = arguments.merged(tracer, write.source, scope, path) if write.source else NOTHING
        return present(merged, previous)
    if write.how == "any":
        loop = _copied_from(write)
        if loop:
            copied = present(tracer.term(loop.iter.func.value, scope, path), previous)
            return either(copied, previous()) if isinstance(loop.body[0], ast.If) else copied
        looped = any(isinstance(outer, ast.For) for outer, _ in around(write.node))
        key = UNKNOWN if looped else tracer.operand(write.key, scope).now
        if not is_plain(key) or key != path[0]:
            return previous() if is_plain(key) else NOTHING
        if write.source:
            return tracer.term(write.source, scope, path[1:])
    return variables.value_for(tracer, write.node, scope, path[1:], previous)
