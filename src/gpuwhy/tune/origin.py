"""Follows an option of a call back to where its value is written: a caller, a constant, or the command line."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Sequence

import libcst as cst

from gpuwhy.location import Location
from gpuwhy.tune import syntax
from gpuwhy.tune.change import Change, flag_index, is_direct
from gpuwhy.tune.overrides import Place
from gpuwhy.tune.sources import Source, called, source_at

_ONLY_SHOWS = "print|info|debug|format"  # calls that do nothing else with a value
_REWRITES_OPTIONS = rb"(?:__dict__|vars\(\w+\))\.update\(|setattr\("
_FOLLOW_WORKERS = ("persistent_workers", "prefetch_factor")  # as in persistent_workers=workers > 0


@dataclass(frozen=True)
class Site:
    source: Source
    call: cst.Call
    callers: tuple[Location, ...] = ()  # the user's lines that led here, innermost first

    @property
    def place(self) -> Place:
        return (self.source.span(self.call),)

    @property
    def files(self) -> list[Source]:
        return list(filter(None, dict.fromkeys([self.source, *map(source_at, self.callers)])))


@dataclass(frozen=True)
class Route:
    """The edit, and all the calls that it affects. A trial must inject the value at exactly those."""

    change: Change
    places: tuple[Place, ...]
    in_place: bool = False  # the value now stands in the call itself


@dataclass(frozen=True)
class _Wish:
    name: str  # of the option
    code: str  # its new value
    position: int | None  # where it may stand without its name
    command: Sequence[str]
    narrow: bool


def route(
    site: Site, name: str, code: str, position: int | None, command: Sequence[str], narrow: bool = False
) -> Route:
    """With `narrow`, the edit leaves every other user of the same helper or variable as it is."""
    wish, given = _Wish(name, code, position, command, narrow), syntax.argument(site.call, name, position)
    if given:
        ways = (_from_caller,) if narrow else (_from_caller, _from_constructor, _from_constant, _from_option)
        found = next(filter(None, (way(site, given.value, wish) for way in ways)), None)
    else:
        found = _from_callers_options(site, wish)
    if not found and narrow and not syntax.unpacked(site.call) and (given or name == "num_workers"):
        found = _through_new_parameter(site, wish, site.source.code(given.value) if given else "0")
    return found or in_place(site, name, code, position)


def in_place(site: Site, name: str, code: str, position: int | None) -> Route:
    given, notes = syntax.argument(site.call, name, position), []
    if given and not syntax.is_literal(given.value):
        old = site.source.code(given.value)
        notes.append(f"The patch puts {code} in place of `{old}`. You may prefer to set it at its origin.")
    rewrite = syntax.set_argument(site.source, site.call, name, code, position)
    return Route(Change(rewrites=(rewrite,), notes=tuple(notes)), (site.place,), in_place=True)


def calls_of_helper(site: Site) -> list[Place]:
    """Every call of the function around this one, in the files that led here."""
    function = site.source.enclosing(site.call, cst.FunctionDef)
    if not function or not _callers_call(site):
        return []
    calls = ((source, call) for source in site.files for call in source.all(cst.Call))
    return [(source.span(call),) for source, call in calls if called(call) == function.name.value]


def _callers_call(site: Site) -> tuple[cst.FunctionDef, Site] | None:
    """The function around this call, and the call that ran it."""
    function = site.source.enclosing(site.call, cst.FunctionDef)
    outer = source_at(site.callers[0]) if site.callers else None
    if not function or not outer:
        return None
    owner = site.source.enclosing(function, cst.ClassDef)
    name = owner.name.value if owner and function.name.value == "__init__" else function.name.value
    calls = outer.calls_at(site.callers[0].line, re.escape(name))
    return (function, Site(outer, calls[0], site.callers[1:])) if len(calls) == 1 else None


def _plain_caller(site: Site) -> tuple[cst.FunctionDef, Site] | None:
    """A decorator may take other arguments than its function, as click's does."""
    found = _callers_call(site)
    names = [site.source.code(one.decorator) for one in found[0].decorators] if found else []
    return found if set(names) <= {"staticmethod", "classmethod"} else None


def _as_parameter(source: Source, function: cst.FunctionDef, name: str, caller: Site, wish: _Wish) -> Route | None:
    ordered = [parameter.name.value for parameter in (*function.params.posonly_params, *function.params.params)]
    ordered = ordered[1:] if ordered[:1] in (["self"], ["cls"]) else ordered
    if name not in (*ordered, *(parameter.name.value for parameter in function.params.kwonly_params)):
        return None
    if _assignments(source, name, function) or any(given.star == "*" for given in caller.call.args):
        return None
    position = ordered.index(name) if name in ordered else None
    return replace(route(caller, name, wish.code, position, wish.command, wish.narrow), in_place=False)


def _from_caller(site: Site, value: cst.BaseExpression, wish: _Wish) -> Route | None:
    found = _plain_caller(site)
    if not found or not isinstance(value, cst.Name):
        return None
    function, caller = found
    takers = _takers(site, value, wish, function.body)
    if not takers or (wish.narrow and len(takers) > 1):
        return None
    outer = _as_parameter(site.source, function, value.value, caller, wish)
    return outer and replace(outer, places=tuple((*own, *place) for own in takers for place in outer.places))


def _from_callers_options(site: Site, wish: _Wish) -> Route | None:
    """A helper that hands its own `**options` on, and does nothing else with them."""
    found, packs = _plain_caller(site), syntax.unpacked(site.call)
    options = found[0].params.star_kwarg if found else None
    if not found or not options or len(packs) != 1:
        return None
    function, caller = found
    uses = [word for word in site.source.all(cst.Name, function.body) if word.value == options.name.value]
    if uses != [packs[0].value] or any(one.name.value == wish.name for one in site.source.all(cst.Param, function)):
        return None
    outer = route(caller, wish.name, wish.code, None, wish.command, wish.narrow)
    return Route(outer.change, tuple((*site.place, *place) for place in outer.places))


def _from_constructor(site: Site, value: cst.BaseExpression, wish: _Wish) -> Route | None:
    """`self.workers`, or Lightning's `self.hparams.workers`, where the class is built once and is given the value."""
    source, owner = site.source, site.source.enclosing(site.call, cst.ClassDef)
    if not owner or not isinstance(value, cst.Attribute) or not source.code(value).startswith("self."):
        return None
    stored = [source.code(next(source.around(one))) for one in _assignments(source, source.code(value), owner)]
    kept = re.fullmatch(r"self\.\w+ = (\w+)", stored[0]) if len(stored) == 1 else None
    name = kept[1] if kept else value.attr.value if not stored and ".hparams." in source.code(value) else None
    makers = [one for one in source.all(cst.FunctionDef, owner) if one.name.value == "__init__"]
    built = [Site(file, call) for file in site.files for call in file.all(cst.Call) if called(call) == owner.name.value]
    places = _takers(site, value, wish)
    if not name or not places or len(makers) != 1 or len(built) != 1:
        return None
    outer = _as_parameter(source, makers[0], name, built[0], wish)
    return outer and replace(outer, places=places)


def _through_new_parameter(site: Site, wish: _Wish, default: str) -> Route | None:
    found, name = _plain_caller(site), wish.name
    if not found or not syntax.is_literal(cst.parse_expression(default)):
        return None
    function, caller = found
    if any(word.value == name and not _is_keyword(site.source, word) for word in site.source.all(cst.Name, function)):
        return None
    rewrites = (
        syntax.add_parameter(site.source, function, name, default),
        syntax.set_argument(site.source, site.call, name, name, wish.position),
        syntax.set_argument(caller.source, caller.call, name, wish.code),
    )
    return Route(Change(rewrites=rewrites), ((*site.place, *caller.place),))


def _is_keyword(source: Source, word: cst.Name) -> bool:
    return getattr(next(source.around(word)), "keyword", None) is word


def _assignments(source: Source, name: str, within: cst.CSTNode | None = None) -> list[cst.CSTNode]:
    """Whatever gives this variable or attribute a value."""
    targets = [
        *source.all(cst.AssignTarget, within),
        *source.all(cst.AugAssign, within),
        *source.all(cst.AnnAssign, within),
        *source.all(cst.For, within),
        *source.all(cst.NamedExpr, within),
    ]
    word = re.compile(rf"(?<![\w.]){re.escape(name)}\b(?![.\[])")
    return [node for node in targets if word.search(source.code(node.target))]  # type: ignore[attr-defined]


def _takers(
    site: Site, value: cst.BaseExpression, wish: _Wish, within: cst.CSTNode | None = None
) -> tuple[Place, ...] | None:
    """The calls of the same function that are given this variable as the same option. None if it does more."""
    source, places = site.source, []
    for use in source.all(type(value), within):
        parent = next(source.around(use))
        labels = use in (
            getattr(parent, "keyword", None),
            getattr(parent, "attr", None),
            getattr(parent, "target", None),
        )
        call = source.enclosing(use, cst.Call)
        if labels or not use.deep_equals(value) or (call and re.fullmatch(_ONLY_SHOWS, called(call))):
            continue
        if not call or called(call) != called(site.call):
            return None
        given = source.enclosing(use, cst.Arg)
        if parent is syntax.argument(call, wish.name, wish.position):
            places.append((source.span(call),))
        elif not (given and given.keyword and given.keyword.value.endswith(_FOLLOW_WORKERS) and given is not parent):
            return None
    return tuple(dict.fromkeys(places))


def _from_constant(site: Site, value: cst.BaseExpression, wish: _Wish) -> Route | None:
    """Only the script's own: another module's may be imported anywhere."""
    made = _assignments(site.source, value.value) if isinstance(value, cst.Name) and len(site.files) == 1 else []
    statement = made[0] if len(made) == 1 else None
    if isinstance(statement, cst.AssignTarget) and isinstance(statement.target, cst.Name):
        statement = next(site.source.around(statement))
    alone = isinstance(statement, cst.AnnAssign) or (isinstance(statement, cst.Assign) and len(statement.targets) == 1)
    constant = getattr(statement, "value", None) if alone else None
    places = _takers(site, value, wish) if constant and syntax.is_literal(constant) else None
    if not constant or not places:
        return None
    return Route(Change(rewrites=(syntax.replace(site.source, constant, wish.code),)), places)


def _from_option(site: Site, value: cst.BaseExpression, wish: _Wish) -> Route | None:
    """A value of argparse's is changed in the command if it is given there, and otherwise in its default."""
    source, code, command = site.source, wish.code, wish.command
    if not isinstance(value, cst.Attribute) or not isinstance(value.value, cst.Name) or not code.isdecimal():
        return None
    if _assignments(source, source.code(value)) or re.search(_REWRITES_OPTIONS, source.data):
        return None
    options = [call for call in source.all(cst.Call) if _sets(call, value.attr.value)]
    places = _takers(site, value, wish)
    if len(options) != 1 or not places or _is_passed_on(source, value.value):
        return None
    if any(_is_shorthand(word, flag) for word in command for flag in _flags(options[0])):
        return None
    used = [flag for flag in _flags(options[0]) if flag_index(command, flag) is not None]
    if used:
        return Route(Change(flags=((used[-1], code),)), places)
    default, overruled = syntax.argument(options[0], "default"), b"set_defaults" in source.data
    if overruled or not is_direct(command) or not default or not syntax.is_literal(default.value):
        return None
    return Route(Change(rewrites=(syntax.replace(source, default.value, code),)), places)


def _is_shorthand(word: str, flag: str) -> bool:
    """argparse also takes `-j0`, and `--work` for `--workers`."""
    name = word.partition("=")[0]
    return name != flag and (name.startswith(flag) if len(flag) == 2 else len(name) > 2 and flag.startswith(name))


def _is_passed_on(source: Source, namespace: cst.BaseExpression) -> bool:
    """To code in another file, which may read the same option."""
    own = {function.name.value for function in source.all(cst.FunctionDef)}
    takers = (
        called(call) for call in source.all(cst.Call) if any(one.value.deep_equals(namespace) for one in call.args)
    )
    return any(name not in own and not re.fullmatch(_ONLY_SHOWS, name) for name in takers)


def _flags(option: cst.Call) -> list[str]:
    texts = [given.value for given in option.args if not given.keyword]
    return [str(text.evaluated_value) for text in texts if isinstance(text, cst.SimpleString)]


def _sets(call: cst.Call, name: str) -> bool:
    if called(call) != "add_argument":
        return False
    named = syntax.argument(call, "dest")
    if named:
        return getattr(named.value, "evaluated_value", None) == name
    return [flag[2:].replace("-", "_") for flag in _flags(call) if flag.startswith("--")][:1] == [name]
