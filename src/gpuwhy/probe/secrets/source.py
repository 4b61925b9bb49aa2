"""Secrets in Python. Names, numbers and signs are harmless there, so only strings and comments are judged."""

from __future__ import annotations

import re
from typing import Callable, Iterator

from . import labels, shapes
from .shapes import Span
from .words import NO, YES, hides, is_password, names_digest, secrecy

_SIGNING_IN = r"log_?in|connect|auth(?:enticate)?|credentials?|set_(?:password|token|key)|ftp(?:_tls)?"
_SIGNS_IN = re.compile(rf"(?i)(?:{_SIGNING_IN})$")
_HINT = re.compile(rf"{labels.HINT.pattern}|(?:{_SIGNING_IN})\(")
_LOOKUPS = ("getenv", "get", "getattr", "pop", "setdefault")
_STRING_GIVEN = re.compile(r"""(?:\w[(\[]|, | = )[rbf]?["']""")
# What is no Python, though it stands among it: a notebook's commands, and a shell's words.
_SHELL = re.compile(
    r"(?m)^[ \t]*(?:[!%]|export |set |setx |\$env:).*|(?<!\S)(?:[A-Z][A-Z\d_]{0,60}=|--[\w-]{1,60}[ =])[\w+/-]+(?!\S)"
)
_PIECES = re.compile(
    r"(?P<quote>\"\"\"|''')(?P<long>(?:\\.|[^\\])*?)(?:(?P=quote)|\\?\Z)"
    r"|(?P<mark>[\"'])(?P<short>(?:\\.|(?!(?P=mark))[^\\\n])*)(?P=mark)?"
    r"|(?P<comment>#[^\n]*)|(?P<word>\w+)|\\\n|[=!<>]=|[][(){},=:;\n]",
    re.DOTALL,
)
_DIGEST = re.compile(r"[\da-f]+")


def in_code(code: str) -> Iterator[Span]:
    yield from _Scan(code, in_text).spans()
    for words in _SHELL.finditer(code):
        yield from _moved(_in_plain_text(words[0]), words.start())
    yield from shapes.tokens(code)


def in_text(text: str) -> Iterator[Span]:
    """A traceback, a comment or a long string often holds lines of code."""
    yield from _in_plain_text(text)
    low, end = labels.lowered(text), 0
    while hint := _HINT.search(low, end):
        start = max(end, text.rfind("\n", end, hint.start()) + 1, text.rfind("`", end, hint.start()) + 1)
        end = text.find("\n", hint.end())
        end = len(text) if end < 0 else end
        line = text[start:end].replace("#", " ")
        if _STRING_GIVEN.search(line):
            yield from _moved(_Scan(line, _nothing).spans(), start)


def named_in(code: str) -> Iterator[str]:
    """The strings that are given to a secret's name."""
    return (code[start:end] for start, end in _Scan(code, _nothing, calls=False).spans())


def _nothing(text: str) -> Iterator[Span]:
    return iter(())


def _in_plain_text(text: str) -> Iterator[Span]:
    yield from labels.in_text(text)
    yield from shapes.in_text(text)


def _moved(spans: Iterator[Span], offset: int) -> Iterator[Span]:
    return ((start + offset, end + offset) for start, end in spans)


class _Level:
    """Inside one pair of brackets."""

    def __init__(self, secrecy: int = NO, names_first: bool = False) -> None:
        self.secrecy = secrecy  # of all of it
        self.names_first = names_first  # its first string names a key or a variable
        self.name = ""  # that the present value is given to
        self.label = NO  # how secret that is
        self.option = NO  # the same for the option that this call declares
        self.several = False  # names are given values at once, as in: user, password = "ada", "..."


class _Scan:
    """Follows Python's brackets and strings. It takes a fragment too, which `tokenize` would refuse."""

    def __init__(self, code: str, inside: Callable[[str], Iterator[Span]], calls: bool = True) -> None:
        """`inside` judges comments and the other strings. With `calls`, what `login` and its kin get is secret."""
        self._code, self._inside, self._calls = code, inside, calls
        self._levels, self._last = [_Level()], ""

    def spans(self) -> Iterator[Span]:
        for piece in _PIECES.finditer(self._code):
            part = next((part for part in ("word", "short", "long", "comment") if piece[part] is not None), None)
            if part is None:
                self._sign(piece[0], self._code[piece.start() - 1 : piece.start()])
                continue
            text, level = piece[part], self._levels[-1]
            if part in ("short", "long") and self._is_secret(text, self._code[piece.end() : piece.end() + 1]):
                yield piece.span(part)
            elif part != "word" and len(text) > 4 and not (_DIGEST.fullmatch(text) and names_digest(level.name)):
                yield from _moved(self._inside(text), piece.start(part))
            if part != "comment":
                level.names_first, self._last = level.names_first and part == "word", text[:200]

    def _is_secret(self, text: str, after: str) -> bool:
        level = self._levels[-1]
        if level.names_first or (after == ":" and len(self._levels) > 1):  # a key, and not its value
            return False
        return (len(text) >= 4 and hides(max(level.secrecy, level.label), text)) or is_password(text)

    def _sign(self, sign: str, before: str) -> None:
        level, last = self._levels[-1], self._last
        if sign in "([{":
            follows_name = bool(re.match(r"[\w\])]", before))
            names_first = follows_name and (sign == "[" or last in _LOOKUPS)
            signs_in = self._calls and follows_name and sign == "(" and _SIGNS_IN.search(last)
            inherited = max(level.secrecy, level.label)
            self._levels.append(_Level(YES if signs_in else inherited, names_first))
        elif sign in ")]}":
            del self._levels[max(1, len(self._levels) - 1) :]
        elif sign in ("=", ":") or (sign in ("==", "!=") and "passw" in last.lower()):
            level.name, level.label = last, max(level.label, level.option if last == "default" else secrecy(last))
        elif sign == "," and not (level.several and level.label):
            # As in getenv("API_TOKEN", ...) and add_argument("--password", default=...).
            named = before in ("'", '"') and re.fullmatch(r"--[\w-]+|[A-Z\d_]+|password", last)
            level.several = len(self._levels) == 1 and not level.name and bool(re.match(r"\w", before))
            level.name, level.label = "", secrecy(last) if named else NO
            level.option = level.label if last.startswith("--") else level.option
        elif sign in ";\n" and len(self._levels) == 1:
            self._levels, self._last = [_Level()], ""
