"""The flag that sets a value, from the parser that read it: argparse and its subclasses, or click and typer."""

from __future__ import annotations

import linecache
import re
import sys
from typing import Any, Callable, Sequence

from .objects import UNKNOWN, is_named, is_plain
from .parsers import Parse
from .terms import Entry

_STORING = ("_StoreAction", "ActionTypeHint")  # the second is jsonargparse's
_WRITTEN_OUT = re.compile(r"_args\((?:args=)?[\[(]")  # `parse_args([])`, which equals a command with no arguments
_TAKES_THE_REST = ("...", "A...")


def valued(names: Sequence[str], value: Any, gives: Callable[[Any], Any] = lambda new: new, **details: Any) -> Entry:
    """A flag that is followed by its value."""
    name = next((name for name in names if name.startswith("--")), names[0])
    return Entry("flag", name, value, details={"aliases": list(names), **details}, gives=gives)


def switch(on: Sequence[str], off: Sequence[str], value: Any, default: Any, **details: Any) -> Entry:
    """One that stands alone."""

    def gives(new: Any) -> Any:
        return new if type(new) is bool and ((on if new else off) or bool(default) is new) else UNKNOWN

    names = [*on, *off]
    name = next((name for name in names if name.startswith("--")), names[0])
    return Entry("flag", name, value, details={"on": list(on), "off": list(off), **details}, gives=gives)


def of_argparse(parse: Parse, name: str) -> Entry | None:
    if name not in parse.values or _WRITTEN_OUT.search(linecache.getline(*parse.called_at)):
        return None
    inner = name
    for number, parser in reversed(list(enumerate(parse.parsers))):
        if not is_named(parser, "ActionsContainer"):  # jsonargparse puts a subcommand's values under its name
            inner = name
        elif number:
            inner = name.partition(".")[2]
        actions = [one for one in parser._actions if one.dest in (name, inner) and one.option_strings]
        if actions:
            return _of_actions(parser, actions, parse.values[name], parse.words)
    return None


def _of_actions(parser: Any, actions: list[Any], value: Any, words: list[str]) -> Entry | None:
    on: list[str] = []
    off: list[str] = []
    storing = []
    for action in actions:
        kind, names = type(action).__name__, _spellings(parser, action, words)
        if kind in _STORING and action.nargs in (None, "?"):
            storing.append(action)
        elif kind == "BooleanOptionalAction":
            on += [name for name in names if not name.startswith("--no-")]
            off += [name for name in names if name.startswith("--no-")]
        elif kind in ("_StoreTrueAction", "_StoreFalseAction", "_StoreConstAction") and type(action.const) is bool:
            (on if action.const else off).extend(names)
        else:
            return None
    before = _before(parser, words)
    if not storing:
        return switch(on, off, value, actions[0].default, before=before)
    action, names = storing[0], _spellings(parser, storing[0], words)
    typed = type(action).__name__ == "ActionTypeHint"
    choices = list(action.choices) if type(action.choices) in (list, tuple, set, range) else None
    choices = choices if choices and len(choices) < 100 and all(map(is_plain, choices)) else None
    if len(storing) > 1 or not (typed or _is_as_given(names, value, words)):
        return None

    def gives(new: Any) -> Any:
        if choices and new not in choices:
            return UNKNOWN
        if action.type in (None, str, int, float, bool) and not typed:
            try:
                return (action.type or str)(str(new))
            except ValueError:
                return UNKNOWN
        return new if value is None or type(new) is type(value) else UNKNOWN

    return valued(names, value, gives, before=before, on=on, off=off, choices=choices)


def _spellings(parser: Any, action: Any, words: list[str]) -> list[str]:
    """With the abbreviations that this command uses."""
    names = [name for name in action.option_strings if name.startswith("-")]
    for word in (word.partition("=")[0] for word in words if len(word) > 2 and word.startswith("--")):
        meant = [name for name in parser._option_string_actions if name.startswith(word)]
        if parser.allow_abbrev and word not in meant and meant and set(meant) <= set(names):
            names.append(word)
    return names


def _is_as_given(names: list[str], value: Any, words: list[str]) -> bool:
    """A `type` of the job's own may compute another number than was typed."""
    flags = "|".join(map(re.escape, names))
    numbers = re.findall(rf"\0(?:{flags})[=\0]?(\d+)(?=\0)", "\0".join(["", *words, ""]))
    return type(value) is not int or not numbers or int(numbers[-1]) == value


def _before(parser: Any, words: list[str]) -> str | None:
    """The word after which this parser reads no more flags."""
    for action in parser._actions:
        if action.nargs in _TAKES_THE_REST:
            commands = [word for word in words if word in (action.choices or ())]
            return commands[0] if commands else ""
    return None


def of_click(context: Any, name: str) -> Entry | None:
    """typer's contexts are click's, or copies of them."""
    option = next((one for one in context.command.params if one.name == name), None)
    value = context.params.get(name, UNKNOWN)
    if not option or option.param_type_name != "option" or not is_plain(value):
        return None
    if option.callback or option.multiple or option.count or option.nargs != 1:
        return None
    # A command's flags end where its subcommand begins.
    before = context.invoked_subcommand if context.invoked_subcommand in sys.argv else None
    if option.is_flag:
        sets = bool(option.secondary_opts) or getattr(option, "flag_value", True) is not False
        on, off = (option.opts, option.secondary_opts) if sets else ([], option.opts)
        default = option.default if type(option.default) is bool else not sets
        return switch(on, off, value, default, before=before) if type(value) is bool else None
    described = getattr(option, "type", option)
    choices = [one for one in getattr(described, "choices", None) or () if is_plain(one)] or None
    most = getattr(described, "max", None)

    def gives(new: Any) -> Any:
        if (choices and new not in choices) or (type(new) is type(most) is int and new > most):
            return UNKNOWN
        if type(value) is str or getattr(described, "name", None) == "text":
            return str(new)
        return new if value is None or type(new) is type(value) else UNKNOWN

    return valued(option.opts, value, gives, before=before, choices=choices)
