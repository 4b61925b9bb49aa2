"""Changing one value of a YAML file. Every other byte stays: comments, order, line ends and encoding."""

from __future__ import annotations

import re
from contextlib import suppress

from gpuwhy.collect.yaml_entries import Entry, UnreadableYamlError, entries_of
from gpuwhy.decoding import encoding_of


def with_value(data: bytes, key: str, value: str) -> bytes | None:
    """None where the change cannot be made without touching another entry, as with YAML's anchors."""
    encoding = encoding_of(data)
    with suppress(UnreadableYamlError, UnicodeError, KeyError):
        text = data.decode(encoding)
        before = entries_of(text)
        changed = _replaced(text, before[key], value)
        expected = {**_values(before), key: value.strip("'\"")}
        if _values(entries_of(changed)) == expected and text.encode(encoding) == data:
            return changed.encode(encoding)
    return None


def _replaced(text: str, entry: Entry, value: str) -> str:
    if not re.search(r"[\r\n]", text[entry.start : entry.end]):
        return text[: entry.value_start] + value + text[entry.end :]
    # A value of several lines gives way to one line, and the comments among them are kept below it.
    old = text[entry.start : entry.end]
    newline = "\r\n" if "\r\n" in old else "\n"
    comments = "".join(newline + comment for comment in re.findall(r"(?<=\s)#[^\r\n]*", old))
    return f"{text[: entry.start]}: {value}{comments}{text[entry.end :]}"


def _values(entries: dict[str, Entry]) -> dict[str, str]:
    return {key: entry.value for key, entry in entries.items()}
