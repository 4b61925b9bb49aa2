"""What a call returns. Only Python's own pure functions are run; the user's are read."""

from __future__ import annotations

import ast
import functools
import math
import os
import re
import sys
from types import MethodType
from typing import TYPE_CHECKING, Any, Callable

from ..stacks import is_installed
from . import arguments, configs, instances, libraries, rows, variables
from .objects import ABSENT, UNKNOWN, fields_of, full_name, function_of, is_a, is_plain, stored
from .scopes import END, Scope, called, dotted, file_of, start
from .stack import Site
from .terms import MISSING, NOTHING, Entry, Term, all_of, chosen, combined, computed, of_entry, present

if TYPE_CHECKING:
    from .tracer import Path, Tracer

ENVIRON = ("os.environ", "environ")
_SET_BY_LAUNCHERS = re.compile(r"SLURM_|PBS_|OMPI_|(LOCAL_)?(RANK|WORLD_SIZE)$")


def _device(kind: Any, index: Any = None) -> str:
    return f"cuda:{kind}" if type(kind) is int else kind if index is None else f"{kind}:{index}"


_PURE: dict[str, Callable[..., Any]] = {
    **{full_name(one): one for one in (int, float, str, bool, round, math.ceil, math.floor, os.cpu_count)},
    **{full_name(one): one for one in (os.path.join, os.path.dirname, os.path.abspath, os.path.realpath)},
    "pathlib.Path": os.path.join,
    "platform.system": lambda: {"win32": "Windows", "darwin": "Darwin", "linux": "Linux"}[sys.platform],
    "torch.device": _device,
    "torch.current_accelerator": lambda *_: "cuda",
}
_OF_TEXT: dict[str, Callable[..., Any]] = {
    **{name: getattr(str, name) for name in ("lower", "strip", "startswith", "endswith")},
    **dict.fromkeys(("resolve", "absolute"), os.path.abspath),
}
# What they return has the keys of what they are given.
_COPIES = {"builtins.vars", "copy.copy", "copy.deepcopy", "dataclasses.asdict"}
_COPIES |= {f"omegaconf.{name}" for name in ("create", "to_container", "to_object", "structured", "DictConfig")}
_MERGES = {"builtins.dict", "argparse.Namespace", "types.SimpleNamespace", "dataclasses.replace", "omegaconf.merge"}
_MERGES |= {"easydict.EasyDict", "munch.Munch", "munch.munchify", "box.Box", "addict.Dict"}
_COPYING_METHODS = ("copy", "to_dict", "as_dict")
_LOADS = re.compile(r"(yaml|ruamel|json|omegaconf)\.(safe_|full_|unsafe_)?loads?")


def callee_of(tracer: Tracer, call: Any, scope: Scope) -> tuple[Any, int | None]:
    """What is called, and how many parameters that fills itself: 1 for `self`. None if that is not known."""
    function, is_method = call.func, False
    if isinstance(function, ast.Attribute):
        if isinstance(function.value, ast.Call) and called(function.value) == "super":
            return UNKNOWN, 1
        holder = tracer.term(function.value, scope).now
        callee = stored(holder, function.attr)
        is_method = not is_a(holder, type, type(sys)) and function.attr not in fields_of(holder)
    else:
        callee = tracer.term(function, scope).now
    if callee is UNKNOWN or callee is ABSENT or is_a(callee, functools.partial, property):
        return UNKNOWN if callee is ABSENT else callee, None
    if is_a(callee, MethodType):
        return callee.__func__, 1
    return callee, 0 if is_a(callee, staticmethod) else int(is_method or type(callee).__name__ != "function")


def result(tracer: Tracer, call: Any, scope: Scope, path: Path) -> Term:
    method = call.func.attr if isinstance(call.func, ast.Attribute) else None
    if path == (rows.ROWS,) and (found := rows.of_call(tracer, call, scope)):
        return found
    if call.args and (method in ("get", "pop", "getenv") or dotted(call.func) in ("getattr", "getenv")):
        return _looked_up(tracer, call, scope, path)
    if method in _COPYING_METHODS and path and not call.args:
        return tracer.term(call.func.value, scope, path)
    if method in _OF_TEXT and not path:
        return computed(_OF_TEXT[method], *(tracer.operand(one, scope) for one in (call.func.value, *call.args)))
    callee, _ = callee_of(tracer, call, scope)
    name = full_name(callee)
    found = libraries.result(tracer, call, scope, path, callee) if path else _scalar(tracer, call, scope, name)
    if found:
        return found
    if path and call.args and (_LOADS.fullmatch(name) or (callee is UNKNOWN and method == "load")):
        return configs.entry_in(_file_read(tracer, call.args[0], scope), path)
    if path and (name in _MERGES or (is_a(callee, type) and stored(callee, "__init__") is dict.__init__)):
        return arguments.merged(tracer, call, scope, path)
    if path and name in _COPIES and call.args:
        return tracer.term(call.args[0], scope, path)
    if name == "dataclasses.field":
        return _field(tracer, call, scope, path)
    if is_a(callee, type):
        return _of_dataclass(tracer, callee, Site(call, scope), path)
    inner = entered(tracer, call, scope)
    return returned(tracer, inner, path) if inner else NOTHING


def _looked_up(tracer: Tracer, call: Any, scope: Scope, path: Path) -> Term:
    given: list[Any] = call.args if called(call) == "getattr" else [getattr(call.func, "value", None), *call.args]
    holder, key, *default = given
    default += [keyword.value for keyword in call.keywords]
    name = tracer.operand(key, scope).now
    if type(name) not in (str, int):
        return NOTHING
    if called(call) == "getenv" or dotted(holder) in ENVIRON:
        found = NOTHING if path else environment(tracer, name)
    elif called(call) == "pop":  # the live mapping no longer has it
        is_local = isinstance(holder, ast.Name) and scope.owns(holder.id)
        found = variables.assigned(tracer, holder.id, scope, start(call), (name, *path)) if is_local else NOTHING
    else:
        found = tracer.term(holder, scope, (name, *path))
    return present(found, lambda: tracer.term(default[0], scope, path) if default else MISSING if path else Term(None))


def environment(tracer: Tracer, name: Any) -> Term:
    if type(name) is not str:
        return NOTHING
    value, assignment = os.environ.get(name, ABSENT), re.compile(rf"""environ\[["']{re.escape(name)}["']\] *=(?!=)""")
    if _SET_BY_LAUNCHERS.match(name) or any(assignment.search(text) for _, _, text in tracer.own_modules):
        return Term(value)
    return of_entry(Entry("variable", name, value, details={"is_set": value is not ABSENT}, gives=str))


def _scalar(tracer: Tracer, call: Any, scope: Scope, name: str) -> Term | None:
    if name in ("builtins.min", "builtins.max") and len(call.args) > 1 and not call.keywords:
        limited = functools.partial(_limited, min if name == "builtins.min" else max)
        return combined(limited, *(tracer.operand(one, scope) for one in call.args))
    if name in _PURE and (not call.keywords or name == "torch.current_accelerator"):
        return computed(_PURE[name], *(tracer.term(one, scope) for one in call.args))
    if name == "torch.is_available":
        asked = dotted(call.func).split(".")[-2:-1]
        return (
            Term(tracer.has_gpu)
            if asked in (["cuda"], ["accelerator"])
            else Term(False)
            if sys.platform != "darwin" and asked == ["mps"]
            else NOTHING
        )
    if dotted(call.func).endswith("cpu_count") and not call.args and not call.keywords:
        return Term(os.cpu_count())
    return None


def _limited(pick: Callable[..., Any], *values: Any) -> Any:
    """A limit that is not known is taken not to bind. If it does, the live value differs, and the term is dropped."""
    known = [value for value in values if type(value) in (int, float)]
    return (
        pick(known) if known and all(value is UNKNOWN or type(value) in (int, float) for value in values) else UNKNOWN
    )


def _file_read(tracer: Tracer, node: Any, scope: Scope) -> Any:
    """The name of the config file that an expression opens or reads."""
    for _ in range(4):
        name = tracer.term(node, scope).now
        if type(name) is str and name.endswith((".yaml", ".yml", ".json")):
            return name
        if isinstance(node, ast.Name):
            node = variables.definition(node.id, scope, start(node))
        elif isinstance(node, ast.Call) and called(node) in ("open", "read", "read_text"):
            is_method = isinstance(node.func, ast.Attribute) and dotted(node.func.value) not in ("io", "codecs")
            node = node.func.value if is_method else next(iter(node.args), None)  # type: ignore[attr-defined]
    return None


def _field(tracer: Tracer, call: Any, scope: Scope, path: Path) -> Term:
    for keyword in call.keywords:
        if keyword.arg == "default":
            return tracer.term(keyword.value, scope, path)
        if keyword.arg == "default_factory" and isinstance(keyword.value, ast.Lambda):
            return tracer.term(keyword.value.body, scope, path)
        if keyword.arg == "default_factory" and is_a(kind := tracer.term(keyword.value, scope).now, type):
            return _of_dataclass(tracer, kind, lambda name, path: MISSING, path)
    return NOTHING


def _of_dataclass(tracer: Tracer, kind: type, site: Any, path: Path) -> Term:
    fields, constructor = stored(kind, "__dataclass_fields__"), function_of(stored(kind, "__init__"))
    if not path or type(fields) is not dict or path[0] not in fields or not constructor:
        return NOTHING
    code = constructor.__code__
    if not code.co_filename.startswith("<"):  # it has a constructor of its own
        return NOTHING
    ordered = code.co_varnames[: code.co_argcount]
    given = arguments.argument(tracer, site, path[0], ordered.index(path[0]) if path[0] in ordered else None, path[1:])
    return present(given, lambda: instances.of_class(tracer, kind, path))


def scope_of(tracer: Tracer, function: Any, holder: Any = UNKNOWN) -> Scope | None:
    """A run of one of the user's functions that has ended."""
    file = function and not is_installed(function.__code__.co_filename) and file_of(function.__code__.co_filename)
    node = file and file.node_of(function.__code__)
    if not file or not node:
        return None
    scope = tracer.stack.new(file, node, function.__globals__)
    if holder is not UNKNOWN:
        scope.known = dict(zip(scope.parameters, [holder]))
    return scope


def entered(tracer: Tracer, call: Any, scope: Scope) -> Scope | None:
    """The function that a call ran, with the live objects that it was given."""
    if (call, scope) in tracer.cache:
        return tracer.cache[call, scope]  # type: ignore[no-any-return]
    callee, bound = callee_of(tracer, call, scope)
    plain = callee.__func__ if is_a(callee, staticmethod, classmethod) else callee
    holder = tracer.term(call.func.value, scope).now if bound and isinstance(call.func, ast.Attribute) else UNKNOWN
    inner = tracer.cache[call, scope] = scope_of(tracer, plain, holder) if function_of(plain) is plain else None
    if inner:
        inner.caller = lambda: Site(call, scope)
        for name in inner.parameters[bound or 0 :]:
            value = arguments.parameter(tracer, name, inner, ()).now
            if not (is_plain(value) or value is UNKNOWN or value is ABSENT or inner.bindings(name)):
                inner.known[name] = value
    return inner


def returned(tracer: Tracer, scope: Scope, path: Path) -> Term:
    if isinstance(scope.node, ast.Lambda):
        return tracer.term(scope.node.body, scope, path)
    returns = scope.file.returns[scope.node]
    if not returns or not all(isinstance(one, ast.Return) for one in returns):
        return NOTHING

    def first(number: int) -> Term:
        conditions = variables.conditions_of(tracer, returns[number], scope, END) or list
        value = functools.partial(tracer.term, returns[number].value, scope, path)
        if not returns[number].value:
            value = functools.partial(Term, None)
        later = functools.partial(first, number + 1) if returns[number + 1 :] else functools.partial(Term, None)
        return tracer.deeper(lambda: chosen(all_of(conditions()), value, later))

    return first(0)
