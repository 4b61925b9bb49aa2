"""Finds the line of a JSON or YAML file that gives a key a plain value."""

from __future__ import annotations

import json
import os
import re
from typing import Any, Iterator, Sequence

from ..stacks import is_installed
from .objects import ABSENT, UNKNOWN
from .terms import MISSING, NOTHING, Entry, Term, of_entry

LARGEST = 1 << 18  # bytes

_JSON = re.compile(r'("(?:[^"\\]|\\.)*")\s*:|"(?:[^"\\]|\\.)*"|[{}\[\]]|[\w.+-]+')
_YAML = re.compile(r"""(\s*)(?:(-)(?:\s|$)|["']?([\w.<-]+)["']?\s*:(?:\s+([^\s#].*?))??(?:\s+#.*)?\s*$)""")
_WORDS = {"true": True, "false": False, "null": None, "~": None}


def entry_in(file: Any, path: Sequence[Any], addable: bool = False) -> Term:
    """With `addable`, the program is known to read this key if the user adds it."""
    if type(file) is not str or not path or not os.path.isfile(file) or os.path.getsize(file) > LARGEST:
        return NOTHING
    with open(file, encoding="utf-8-sig", errors="replace") as opened:
        lines = opened.read().split("\n")
    is_json = "".join(lines).lstrip().startswith("{")
    entries = list((_in_json if is_json else _in_yaml)(lines))
    found = [one for one in entries if one[0] == tuple(path)]
    syntax = "json" if is_json else "yaml"
    if addable and not found:
        return of_entry(Entry("config", path[0], ABSENT, os.path.abspath(file), details={"syntax": syntax}))
    if len(found) != 1:
        # A merge key, an alias or a mapping on one line may hold it.
        hidden = any(keys[-1:] == ("<<",) or keys == tuple(path[: len(keys)]) for keys, *_ in entries)
        return NOTHING if found or hidden else MISSING
    _, number, column, text = found[0]
    line, value = lines[number], _value(text)
    if value is UNKNOWN or value is ABSENT or is_installed(file):
        return Term(value)
    details = {"code": line.strip(), "text": text, "syntax": syntax}
    column -= len(line) - len(line.lstrip())
    return of_entry(
        Entry("config", ".".join(map(str, path)), value, os.path.abspath(file), number + 1, column, details)
    )


def _value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return json.loads(text) if text[0] not in "[{" else UNKNOWN
    except ValueError:
        word = re.fullmatch(r"'([^']*)'|([\w./:-]+)", text)
        return word[2] or word[1] if word else UNKNOWN


def _in_json(lines: list[str]) -> Iterator[tuple[tuple[Any, ...], int, int, str]]:
    keys: list[Any] = []
    for number, line in enumerate(lines):
        for token in _JSON.finditer(line):
            if token[1] and keys:
                keys[-1] = token[1][1:-1]
            elif token[0] in "{[":
                keys.append(None)
            elif token[0] in "}]":
                del keys[-1:]
            else:
                yield tuple(keys), number, token.start(), token[0]


def _in_yaml(lines: list[str]) -> Iterator[tuple[tuple[Any, ...], int, int, str]]:
    opened: list[tuple[int, Any]] = []  # the indentation and the key of each mapping around the line
    for number, line in enumerate(lines):
        found = _YAML.match(line)
        if not found:
            continue
        indent = len(found[1]) + bool(found[2])
        opened = [*(one for one in opened if one[0] < indent), (indent, found[3])]
        if found[4] and not re.fullmatch(r"&\S+", found[4]):
            yield tuple(key for _, key in opened), number, found.start(4), found[4]
