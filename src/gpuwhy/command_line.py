"""Gives a flag or a `key=value` of a command another value."""

from __future__ import annotations

from typing import Mapping, Sequence

from gpuwhy.facts.origins import Flag, Origin


def with_values(words: Sequence[str], values: Mapping[Origin, object]) -> list[str]:
    """A whole command. The words of a launcher such as torchrun, which come before the script's, stay as they are."""
    changed = list(words)
    for origin, value in values.items():
        first = origin.first_word or 0
        changed[first:] = with_value(changed[first:], origin, value)
    return changed


def with_value(arguments: Sequence[str], origin: Origin, value: object) -> list[str]:
    if origin.kind == "key":
        return _with_key(list(arguments), origin.name, value)
    flag = origin.flag or Flag((origin.name,))
    words = [word for word in arguments if word not in (*flag.on, *flag.off)]
    if not flag.aliases:
        return _inserted(words, flag, [_preferred(names) for names in [flag.on if value else flag.off] if names])
    index = position_in(words, origin)
    if index is None:
        return _inserted(words, flag, [f"{origin.name}={value}"] if flag.joined else [origin.name, str(value)])
    name, equals, _ = words[index].partition("=")
    if words[index] in flag.aliases:
        has_value = any(not word.startswith("-") or word[1:].isdigit() for word in words[index + 1 : index + 2])
        words[index + 1 : index + 1 + has_value] = [str(value)]
    else:
        words[index] = f"{name}={value}" if equals and name in flag.aliases else f"{name[:2]}{value}"
    return words


def position_in(arguments: Sequence[str], origin: Origin) -> int | None:
    """Of its last use, which is the one that counts."""
    flag = origin.flag or Flag((origin.name,))
    end = arguments.index("--") if "--" in arguments else len(arguments)

    def sets_it(word: str) -> bool:
        name, equals, _ = word.partition("=")
        if origin.kind == "key":
            return bool(equals) and name.lstrip("+-") == origin.name.lstrip("+")
        return name in (*flag.aliases, *flag.on, *flag.off) or (word[:2] in flag.aliases and word[2:].isdigit())

    return max((index for index, word in enumerate(arguments[:end]) if sets_it(word)), default=None)


def _preferred(names: Sequence[str]) -> str:
    return next((name for name in names if name.startswith("--")), names[0])


def _inserted(words: list[str], flag: Flag, new: list[str]) -> list[str]:
    ends = [index for index, word in enumerate(words) if word in ("--", flag.before) or flag.before == ""]
    end = ends[0] if ends else len(words)
    return [*words[:end], *new, *words[end:]]


def _with_key(words: list[str], name: str, value: object) -> list[str]:
    """Hydra takes its overrides only as one unbroken run of words."""
    index = position_in(words, Origin("key", name))
    if index is not None:
        words[index] = f"{words[index].partition('=')[0]}={value}"
        return words
    keys = [index for index, word in enumerate(words) if "=" in word and not word.startswith("-")]
    words.insert(keys[-1] + 1 if keys else len(words), f"{name}={value}")
    return words
