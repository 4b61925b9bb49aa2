"""Secrets that a name gives away in a message, a config or a shell's command: `NAME=...`, `name: ...`, `--name ...`."""

from __future__ import annotations

import re
from typing import Iterator, Match

from .shapes import Span
from .words import LONGEST_HARMLESS, YES, hides, is_plain, secrecy, secrecy_in_shell

LONGEST_NAME = 80

# Some part of every name that `secrecy` takes for a secret's.
HINT = re.compile(r"token|secret|pass|pw|key|auth|cred|cookie|webhook|pat(?![a-z])|sig(?![a-mo-z])|salt|sas(?![a-z])")
_HEAD, _TAIL = re.compile(r"[\w-]*"), re.compile(rf"[\w-]{{0,{LONGEST_NAME}}}")
_VALUE = r"""(?:[rbf]?\\?"(?P<double>(?:\\[^"\n]|[^"\n\\])*)|[rbf]?'(?P<single>[^'\n]*)|(?P<bare>[^\s"'`]+))"""
_SCHEME = r"(?:(?i:bearer|basic|token) )?"
_GIVEN = re.compile(
    rf"""\\?["']?\]?(?P<sign>=(?!=)|[ \t]{{0,40}}(?::=|=>|=(?!=)|:(?!:))[ \t]{{0,40}}){_SCHEME}{_VALUE}"""
)
_OPTION = re.compile(rf"(?P<sign>=| {{1,8}}(?:\\\n\s{{0,40}})?(?!-)){_VALUE}")
_SPOKEN = re.compile(r"(?P<sign> (?:is |was )?)" + _VALUE)
_COMPUTED = re.compile(r"(?:self|args|opts?|cfg|config|settings|os)\.|[a-z_][\w.]*[(\[]|(?:str|bool|int)\b|[(\[{]+$")
# Programs and protocols that take a secret with no name.
_PLACED = re.compile(
    r"(?:Bearer |Basic (?=[\w+/]{12,400}={0,2}(?:\W|$))"
    r"|(?:wandb|swanlab) login (?:--host[ =]\S{1,200} |--[a-z-]{1,20} ){0,4}(?!-)"
    r"|sshpass -p ?|(?:docker|podman|helm registry|az) login [^\n]{0,200}?(?<= )-p[ =]"
    r"|mysql\w{0,8} [^\n]{0,200}?(?<= )-p"
    r"|IDENTIFIED (?:WITH \w{1,40} )?BY "
    r"|redis-cli [^\n]{0,200}?(?<= )-a |(?:curl|wget) [^\n]{0,400}?(?<= )(?:-u|--user)[ =]?[\"']?[\w.@-]{1,60}:)"
    + _VALUE
)


def in_text(text: str) -> Iterator[Span]:
    yield from _named(text)
    for found in _PLACED.finditer(text):
        start, end = _value_of(found)
        spoken = found[0].startswith(("Bearer ", "Basic ")) and re.fullmatch(r"[A-Za-z][a-z]*[.:]?", text[start:end])
        if hides(YES, text[start:end]) and not (spoken and is_plain(text[start:end])):
            yield start, end


def lowered(text: str) -> str:
    """Character for character, which `lower` alone is not."""
    return text.encode("ascii", "replace").lower().decode("ascii")


def _named(text: str) -> Iterator[Span]:
    low, position = lowered(text), 0
    while hint := HINT.search(low, position):
        head = _HEAD.match(text[max(0, hint.start() - LONGEST_NAME) : hint.start()][::-1])
        tail = _TAIL.match(text, hint.end())
        assert head and tail
        name, position = text[hint.start() - head.end() : tail.end()], tail.end()
        span = _given(text, name, position) if secrecy(name) else None
        if span:
            position = span[1]
            yield span


def _given(text: str, name: str, position: int) -> Span | None:
    """A value is first judged by its beginning, so that a long one is read only once."""
    forms = (_OPTION, _GIVEN) if name.startswith("-") and name[:2] != "- " else (_GIVEN, _SPOKEN)
    for form in forms:
        found = form.match(text, position, position + 2 * LONGEST_HARMLESS)
        if found and _is_secret(name, found):
            return _value_of(form.match(text, position) or found)
    return None


def _is_secret(name: str, found: Match[str]) -> bool:
    value = found.string[slice(*_value_of(found))]
    if found.re is _SPOKEN:  # as in: Invalid API key 3f9a...
        odd = re.match(r"[\w!@#$%^&*+-]{8,}", value) and not is_plain(value.partition(".")[0])
        follows_setx = found.string.endswith(f"setx {name}", 0, found.start())
        return hides(secrecy_in_shell(name), value) if follows_setx else secrecy(name) == YES and bool(odd)
    in_shell = found.re is _OPTION or (found["sign"] == "=" and name.isupper())
    if found["bare"] and not in_shell and (value == name or _COMPUTED.match(value) or len(value) < 4):
        return False
    if name.lower() == "pwd" and re.match(r"[/~]|\w:\\", value):
        return False
    return hides(secrecy_in_shell(name) if found["sign"] == "=" else secrecy(name), value)


def _value_of(found: Match[str]) -> Span:
    """The brackets and signs that follow a bare value belong to the text around it."""
    if found["bare"] is None:
        return found.span("single" if found["double"] is None else "double")
    return found.start("bare"), found.start("bare") + len(found["bare"].rstrip(",;)\\") or found["bare"])
