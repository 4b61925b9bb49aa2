"""Finds the statements that may have assigned to an attribute or an item, wherever in the job's source they are."""

from __future__ import annotations

import ast
import linecache
import re
import sys
from typing import Any, Iterator, NamedTuple

from ..stacks import is_installed
from .objects import function_of, is_a, stored
from .scopes import File, called, dotted, file_of, index_of

MOST_MODULES = 1500

_MERGING = r"update|merge_with\w*|merge_from_\w+"
# In a function that has returned, the target of `setattr(x, key, value)` is told only by its name.
OPTIONS = re.compile(r"(?i)\w*(args|opts?|options|cfg|conf|config|params|settings|defaults?|namespace|base|dst)")


class Write(NamedTuple):
    node: Any
    holder: Any  # the expression for the object that is written to
    by_attribute: bool
    how: str  # "key" names the key; "any" computes it; "merge" copies all the keys of `source`
    source: Any = None
    key: Any = None  # the expression for a computed key


def writes_in(file: File, key: Any) -> Iterator[Write]:
    for node in file.stores:
        if isinstance(node, ast.Attribute):
            if node.attr == key:
                yield Write(node, node.value, True, "key")
        elif not isinstance(index_of(node), ast.Constant):
            yield Write(node, *_unwrapped(node.value), "any", key=index_of(node))
        elif index_of(node).value == key:
            yield Write(node, *_unwrapped(node.value), "key")
    for call in (call for calls in list(file.calls.values()) for call in calls):
        name = called(call)
        if name == "setattr" and len(call.args) == 3:
            yield Write(call, call.args[0], True, "any", call.args[2], call.args[1])
        elif dotted(call.func) == "OmegaConf.update" and call.args:
            yield Write(call, call.args[0], False, "merge")
        elif isinstance(call.func, ast.Attribute) and re.fullmatch(_MERGING, name):
            yield Write(call, *_unwrapped(call.func.value), "merge", call if name == "update" else None)


def _unwrapped(node: Any) -> tuple[Any, bool]:
    """`vars(args)` and `args.__dict__` stand for the attributes of `args`."""
    if isinstance(node, ast.Call) and called(node) == "vars" and node.args:
        return node.args[0], True
    return (node.value, True) if isinstance(node, ast.Attribute) and node.attr == "__dict__" else (node, False)


def own_modules() -> list[tuple[str, dict[str, Any], str]]:
    """The file, the names and the text of each module of the user's."""
    found = {}
    for name, module in list(sys.modules.items()):
        names = object.__getattribute__(module, "__dict__") if is_a(module, type(sys)) else {}
        file = names.get("__file__")
        ours = name.partition(".")[0] == __name__.partition(".")[0]
        if type(file) is str and file.endswith(".py") and not ours and not is_installed(file):
            found[file] = names
    return [(file, names, "".join(linecache.getlines(file))) for file, names in list(found.items())[:MOST_MODULES]]


def may_write(text: str, key: Any) -> bool:
    """Spares most files the parser."""
    if re.search(rf"""{re.escape(str(key))}(?:["']\])?(?::[^=\n]+|,[\w., ]+)? *(?:[-+*/%|]|//)?=(?!=)""", text):
        return True
    return bool(re.search(rf"setattr\(|__dict__|vars\(|\.(?:{_MERGING})\(|\] = ", text) and ".items()" in text) or bool(
        re.search(rf"(?:args|opts?|cfg|config)(?:\)|\.__dict__)?\.(?:{_MERGING})\(|OmegaConf\.update|setattr\(", text)
    )


def methods_naming(holder: Any, key: Any) -> Iterator[tuple[File, Any, dict[str, Any]]]:
    """The methods of its classes in which this name occurs, those of base classes first."""
    for kind in reversed(type(holder).__mro__):
        for value in list(vars(kind).values()):
            function = function_of(value.fset if is_a(value, property) else value)
            if function and (key in function.__code__.co_names or "setattr" in function.__code__.co_names):
                file = file_of(function.__code__.co_filename)
                node = file and file.node_of(function.__code__)
                if file and node:
                    yield file, node, function.__globals__


def class_of(kind: Any) -> tuple[File, Any, dict[str, Any]] | None:
    module = sys.modules.get(kind.__module__)
    name = stored(module, "__file__")
    file = file_of(name) if type(name) is str and not is_installed(name) else None
    nodes = [one for one in (file.definitions if file else ()) if isinstance(one, ast.ClassDef)]
    nodes = [one for one in nodes if one.name == kind.__name__]
    return (file, nodes[0], vars(module)) if file and len(nodes) == 1 else None
