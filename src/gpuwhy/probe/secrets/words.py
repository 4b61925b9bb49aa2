"""Judges single words: does this name stand for a secret, and could a person have written this value?"""

from __future__ import annotations

import functools
import re

from . import lexicon

MARK = "<token>"
NO, PERHAPS, YES = 0, 1, 2
LONGEST_HARMLESS = 200  # characters of a value that a secret's name is given
SHORTEST_RANDOM = 16
ODD_SHARE, ODD_PAIRS = 0.34, 6  # of the neighbouring characters in a random word, at least

_PAIRS = frozenset(row[0] + letter for row in lexicon.FOLLOWERS.split() for letter in row[2:])
_PARTS = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])\d*")
_PIECES = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+(?:x\d+)*")
_CHUNKS = re.compile(r"[A-Za-z\d]+")
_GLUED = re.compile(r"(.{2,}?)(password|passwd|secret|token|key|pass|pwd)")
# A variable, a gap for one, or a sign that there is no value.
_NO_VALUE = re.compile(
    r"\$[A-Z_][A-Z\d_]*|\$env:\w+|\$\{.*|\$\(.*|%\w+%|%\(?\w*\)?[sr]|(?:\w+ )?\{[a-z_][\w.\[\]'\"()!: ]*\}?"
    r"|<[^<>]*>|\[[A-Z_]*\]|[*.x_ /=>-]*|(?i:none|null|nil|true|false|yes|no|bearer ?)"
)
# Letters, a digit and one of the signs that sites ask for, as no path, pattern or format has them.
_PASSWORD = re.compile(r"(?!.*\.html?#)(?=.*[a-z]{2})(?=.*\d)(?=.*[A-Za-z\d](?:[!#$&]|@(?!.*\.)))[\w!@#$%&*.?-]{8,40}")


def parts_of(name: str) -> list[str]:
    return [part.lower() for part in _PARTS.findall(name)]


@functools.lru_cache(maxsize=4096)
def secrecy(name: str) -> int:
    """Whether what is given to this variable, key or option is a secret."""
    parts = [part if part in lexicon.OWNERS else part.rstrip("0123456789") for part in parts_of(name)]
    glued = _GLUED.fullmatch(parts[-1]) if parts else None
    if glued and (glued[1] in lexicon.OWNERS or glued[2] in lexicon.SECRET_WORDS):  # PGPASSWORD, authtoken
        parts[-1:] = glued.groups()
    if not parts or parts[-1] in lexicon.ABOUT:
        return NO
    if not lexicon.SECRET_WORDS.isdisjoint(parts) or name.lower().endswith("password"):
        return YES
    before, last = ["", *parts][-2:]
    if last == "token" and before not in lexicon.OWNERS and not lexicon.VOCABULARY.isdisjoint(parts):
        return NO
    if last in lexicon.SECRET_ENDINGS or (before, last) == ("webhook", "url"):
        return YES
    if last in lexicon.DOUBTFUL_ENDINGS:
        return YES if before in lexicon.OWNERS else PERHAPS
    pairs = list(zip(parts, parts[1:]))
    if any(one in lexicon.OWNERS and other in ("key", "token") for one, other in pairs):  # API_KEY_PROD
        return YES
    return YES if before in ("token", "key") and last in lexicon.OWNERS and name.isupper() else NO


def secrecy_in_shell(name: str) -> int:
    """A variable of the environment has no other use for a key."""
    return YES if secrecy(name) and name.isupper() else secrecy(name)


def hides(level: int, value: str) -> bool:
    """Whether this value is to be hidden, under a name that is so secret."""
    if not level or len(value) > LONGEST_HARMLESS:
        return bool(level)
    if _NO_VALUE.fullmatch(value):
        return False
    return level == YES or (len(value) >= 8 and not is_plain(value)) or is_password(value)


def is_password(value: str) -> bool:
    return len(value) <= 40 and bool(_PASSWORD.fullmatch(value))


def names_digest(words: str) -> bool:
    parts = parts_of(words)
    return not lexicon.DIGESTS.isdisjoint(parts) and "session" not in parts


def is_plain(value: str) -> bool:
    """Made of words and short numbers, as `layer1.0.conv1` is."""
    return not any(re.search(r"\d{3}", chunk) or _oddities(chunk) > max(2, len(chunk) / 5) for chunk in _chunks(value))


def is_random(word: str) -> bool:
    """Short parts do not count: `sm80_xmma_f16f32` is odd, and a name."""
    chunks = [chunk for chunk in _chunks(word) if len(chunk) >= 8]
    length = sum(map(len, chunks))
    if length < SHORTEST_RANDOM or max(map(len, chunks)) < 12:
        return False
    return sum(map(_oddities, chunks)) >= max(ODD_PAIRS, ODD_SHARE * length)


def is_odd(word: str) -> bool:
    """A lower bar, for a word that is suspected already."""
    return sum(map(_oddities, _chunks(word))) >= max(ODD_PAIRS, len(word) / 4)


def _chunks(word: str) -> list[str]:
    return _CHUNKS.findall(word)


def _oddities(chunk: str) -> int:
    """Pairs of letters that English lacks, and changes between digits and cases that begin no word."""
    odd = 0
    for number, piece in enumerate(_PIECES.findall(chunk)):
        letters = piece.lower() if piece[0].isalpha() else ""
        odd += bool(number) and len(letters) < 3
        odd += sum(one + other not in _PAIRS for one, other in zip(letters, letters[1:]))
    return odd
