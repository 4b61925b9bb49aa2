"""Command lines, as lists of words."""

from __future__ import annotations

import os
import re
from typing import Iterator, Sequence

from .lexicon import DESCRIBING
from .words import MARK, hides, is_password, is_plain, parts_of, secrecy_in_shell

LEFT_OUT = "..."

_OPTION = re.compile(r"--[A-Za-z][\w.-]{0,60}|-[A-Za-z]|-[a-z_]{2,20}(?==)|--?")
_SUBCOMMAND = re.compile(r"[a-z]{2,10}")
_NAME = re.compile(r"[+~]{0,2}[A-Za-z_][\w.-]{0,100}")
_NUMBER = r"-?(?:\d{1,5}|\d{0,5}\.\d{1,10})(?:e-?\d{1,2})?"
_HARMLESS = re.compile(
    rf"{_NUMBER}(?:,{_NUMBER})*|(?i:true|false|none)|cpu|cuda(?::\d)?|launch|run|serve|train|test|eval|fit|predict"
    r"|(?:[~.]{0,2}/|[A-Za-z]:\\)[\w./\\-]*|[\w./\\-]+\.(?:py|sh|ipynb|ya?ml|jsonl?|toml|cfg|csv|txt|pth?|ckpt|gguf)"
)


def options_of(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word after the first as a name and a value. The name is empty for one that follows no option."""
    for before, word in zip(command, command[1:]):
        name, _, value = word.partition("=")
        option = before if re.fullmatch(r"--?[A-Za-z][\w.-]{0,100}", before) and not word.startswith("--") else ""
        if value.strip("=") and _NAME.fullmatch(name.lstrip("-")) and not secrecy_in_shell(option):
            yield name, value
        else:
            yield option, word


def is_secret(name: str, value: str) -> bool:
    """`-p` also gives ports, paths and partitions, which are numbers or are made of words."""
    if name == "-p":
        return bool(re.fullmatch(r"(?=.*[A-Za-z])[^\s:_/\\,.-]{8,}", value)) and (
            not is_plain(value) or is_password(value)
        )
    return hides(secrecy_in_shell(name), value)


def without_named(command: Sequence[str]) -> list[str]:
    """Without the values that an option's name gives away."""
    words = list(command[:1])
    for word, (name, value) in zip(command[1:], options_of(command)):
        words.append(word[: len(word) - len(value)] + MARK if is_secret(name, value) else word)
    return words


def only_harmless(command: Sequence[str]) -> list[str]:
    """Someone else's: its options, numbers and files, and the values that say which job it is. No others."""
    words = list(command[:1])
    for word, (name, value) in zip(command[1:], options_of(command)):
        head = word[: len(word) - len(value)]
        value = value if _is_harmless(head, name, value) else LEFT_OUT
        if head or value != LEFT_OUT or words[-1] != LEFT_OUT:
            words.append(head + value)
    return words


def for_record(command: Sequence[str]) -> list[str]:
    """Word for word, with only the values that are known to be harmless, name a file, or are a subcommand."""
    words = list(command[:1])
    for index, (word, (name, value)) in enumerate(zip(command[1:], options_of(command))):
        head = word[: len(word) - len(value)]
        is_subcommand = index < 2 and not name and _SUBCOMMAND.fullmatch(value) and "." not in command[index]
        is_file = not is_secret(name, value) and "\0" not in value and os.path.exists(value)
        words.append(word if _is_harmless(head, name, value) or is_subcommand or is_file else head + MARK)
    return words


def _is_harmless(head: str, name: str, value: str) -> bool:
    known = _describes(name, value) or _HARMLESS.fullmatch(value) or (not head and _OPTION.fullmatch(value))
    return bool(known) and not is_secret(name, value)


def _describes(name: str, value: str) -> bool:
    named = name == "-m" or not DESCRIBING.isdisjoint(parts_of(name)[-1:])
    return named and bool(re.fullmatch(r"[\w./\\:,+-]{1,200}", value))
