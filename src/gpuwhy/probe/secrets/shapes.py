"""Secrets that need no name: well-known tokens, keys, parts of addresses, and long words that nobody would write."""

from __future__ import annotations

import re
from typing import Iterator, Tuple

from . import lexicon
from .words import PERHAPS, SHORTEST_RANDOM, YES, hides, is_odd, is_plain, is_random, names_digest, secrecy

Span = Tuple[int, int]

SHORTEST_HEX_KEY = 32  # digits; a shorter run is an id or a shortened digest

_LONG_WORD = re.compile(rf"[\w.+/\\~%-]{{{SHORTEST_RANDOM},}}=*", re.ASCII)
_UNBROKEN = re.compile(r"[A-Za-z\d]{8}")
_PREFIXED = re.compile(
    rf"(?:(?<![A-Za-z\d])|(?<=\\[nt]))(?:{'|'.join(map(re.escape, sorted(lexicon.PREFIXES)))})([\w.+=-]{{12,}})",
    re.ASCII,
)
_RUN = re.compile(r"[\w+/-]+=*")
_HEX = re.compile(r"(?<![A-Za-z\d])[\da-f]{12,}(?![A-Za-z\d])")
_FILE = re.compile(r"\.[a-z][a-z\d]{0,11}\.?$")
_FOLDER = re.compile(r"[.~]{1,2}[/\\]|[/\\]{0,2}\.?(?:[a-z][a-z_.-]+\d{0,3}|[A-Z][a-z]{3,})[/\\]|\\")
# A symbol of C++, an address in memory, and a UUID.
_HARMLESS = re.compile(
    r"_{1,2}Z[A-Z\d]|0x[\da-fA-F]{1,16}$|[\w/-]{0,40}?[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}$"
)
_KEY_BLOCK = re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?:[\w\s+/=\\:,]|-(?!----))*(?:-----END)?")
_TELEGRAM = re.compile(r"\d{8,10}:AA[\w-]{30,}")
_ADDRESS = re.compile(r"://[^\s\"'`]+")
# A password may hold a slash or an @, and a line that was cut short may end before the host.
_SIGN_IN = re.compile(r"://(?:([^/]{1,300}|[\w.-]{1,60}:(?!\d+/).{1,300})@|([\w.-]{1,60}:(?![\d{$%<])[^/]+)$)")
_PARAMETER = re.compile(r"[?&;#]([\w.-]{1,60})=([^&#;]+)")
_SEGMENT = re.compile(r"(?<=/)[\w:-]{16,}(?=[/?#]|\W*$)")


def tokens(text: str) -> Iterator[Span]:
    """Those of a well-known shape."""
    if "PRIVATE KEY" in text:
        yield from (block.span() for block in _KEY_BLOCK.finditer(text))
    if ":AA" in text:
        yield from (token.span() for token in _TELEGRAM.finditer(text))
    for word in _LONG_WORD.finditer(text):
        yield from (token.span() for token in _PREFIXED.finditer(text, *word.span()) if _follows_prefix(token[1]))


def in_text(text: str) -> Iterator[Span]:
    yield from tokens(text)
    for address in _ADDRESS.finditer(text):
        yield from _in_address(text, *address.span())
    for word in _LONG_WORD.finditer(text):
        if _UNBROKEN.search(word[0]):
            yield from _in_word(text, *word.span())


def _in_word(text: str, start: int, end: int) -> Iterator[Span]:
    word = text[start:end]
    if word.startswith("//") or _FILE.search(word) or _FOLDER.match(word) or _HARMLESS.match(word):
        return
    for run in _RUN.finditer(text, start, end):
        if _is_unknown(text, *run.span()):
            yield run.span()


def _follows_prefix(rest: str) -> bool:
    """`hf_hub_download` and `sk-learn-experiments` go on in short words."""
    longest = max(re.split(r"[\W_]", rest), key=len)
    if re.fullmatch(r"(?:[A-Z][a-z]{2,})+", longest):
        return False
    return len(longest) >= 16 or is_odd(rest) or (len(longest) >= 10 and not is_plain(longest))


def _is_unknown(text: str, start: int, end: int) -> bool:
    """Weights & Biases' keys look like git's commits, so only what stands before a digest shows that it is one."""
    word = text[start:end]
    digest = _HEX.search(word)
    if digest and len(digest[0]) >= SHORTEST_HEX_KEY:
        position = start + digest.start()
        return not names_digest(text[max(0, position - 40) : position].rpartition("\n")[2])
    return is_random(_HEX.sub("", word))


def _in_address(text: str, start: int, end: int) -> Iterator[Span]:
    sign_in = _SIGN_IN.match(text, start, end)
    if sign_in and (sign_in[1] or end == len(text)):
        who = sign_in[1] or sign_in[2]
        if who != "git" and hides(YES, who.partition(":")[2] or who):
            yield sign_in.span(sign_in.lastindex or 0)
    for parameter in _PARAMETER.finditer(text, start, end):
        level = YES if secrecy(parameter[1]) else PERHAPS
        if hides(level, parameter[2]) and not (level == PERHAPS and parameter[2].isdigit()):
            yield parameter.span(2)
    for segment in _SEGMENT.finditer(text, start, end):
        unbroken = re.search(r"[A-Za-z\d]{20}", segment[0]) and re.search(r"[a-zA-Z]\d+[a-zA-Z]", segment[0])
        if _is_unknown(text, *segment.span()) or (unbroken and not _HEX.search(segment[0])):
            yield segment.span()
