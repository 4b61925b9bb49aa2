"""The one filter for all that gpuwhy stores or prints. It lies in the probe, since that writes from inside the job.

Its time grows in proportion to its input. A text may pass it several times, on its way from a job to a report.
"""

from __future__ import annotations

import os
import re
import sys
from typing import Any, Iterable, Iterator, Mapping, Sequence

from . import source
from .commands import is_secret, options_of
from .shapes import Span
from .words import MARK as MARK
from .words import YES, hides, is_plain, secrecy

OWN_VALUE = "YOUR_"  # begins the name of a variable that a command has in place of a secret
SHORTEST_KNOWN = 6  # a shorter value would take ordinary words with it
UNMISTAKABLE = 16  # so long a value is hidden even inside a word
MOST_KNOWN = 200

_NOT_PYTHON = re.compile(r"\.(?:ya?ml|sh|env|toml|json|ini|cfg|bat|ps1)$|(?:rc|profile|activate|environment)$")
_PATH = re.compile(r"[/~]|\w:\\")
# Fields that name a file, or a part of Python or of gpuwhy. They are needed as they are to read a record.
_NAMING = frozenset({"event", "file", "function", "module", "id", "kind", "is", "host"})


class Secrets:
    """A value that its name gives away, in the environment, a command or source, is hidden wherever else it appears."""

    def __init__(self, environ: Mapping[str, str], command: Sequence[str] = (), code: Iterable[str] = ()) -> None:
        values = [value for name, value in (*environ.items(), *options_of(command)) if _is_secret(name, value)]
        values += [value for text in code for value in source.named_in(text)]
        self._known = _distinct(values)

    @classmethod
    def here(cls, code: Iterable[str] = ()) -> Secrets:
        """With what this process was given."""
        return cls(environment(), arguments(), code)

    def in_text(self, text: str) -> str:
        """Prose, a log, an error message or a command."""
        if len(text) < SHORTEST_KNOWN:
            return text
        spans = _merged(list(source.in_text(text)))
        repeated = _distinct(value for start, end in spans if not is_plain(value := text[start:end]))
        return _blanked(text, _merged([*spans, *_places(text, [*self._known, *repeated])]))

    def in_code(self, code: str, file: str = "") -> str:
        """Python, unless the file's name says otherwise. Every line keeps its number."""
        if _NOT_PYTHON.search(file):
            return self.in_text(code)
        known = _places(code, self._known) if re.search("[\"'#!%]", code) else ()
        return _blanked(code, _merged([*source.in_code(code), *known]))

    def in_data(self, value: Any) -> Any:
        """Every string of an event of a record. A `code` beside a `file` is a line of that file."""
        if isinstance(value, str):
            return self.in_text(value)
        if isinstance(value, (list, tuple)):
            items = [item if isinstance(item, (int, float)) else self.in_data(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, dict):
            return {name: self._in_field(name, item, value) for name, item in value.items()}
        return value

    def _in_field(self, name: object, value: Any, fields: Mapping[Any, Any]) -> Any:
        if name == "code" and isinstance(value, str):
            return self.in_code(value, str(fields.get("file")))
        return value if name in _NAMING and not isinstance(value, dict) else self.in_data(value)


def environment() -> dict[str, str]:
    """Another thread may be changing it."""
    return {name: os.environ.get(name, "") for name in list(os.environ)}


def arguments() -> list[str]:
    return [word for word in getattr(sys, "argv", ()) if isinstance(word, str)]


def could_be(shown: str, line: str) -> bool:
    """Whether a line of a record, from which secrets may have been taken, is this line of the file."""
    first, *others = shown.split(MARK)
    return line.startswith(first) and line.endswith(others[-1]) if others else line == shown


def _is_secret(name: str, value: str) -> bool:
    level = secrecy(name[-100:])
    return (is_secret(name, value) if name == "-p" else hides(level, value)) and (
        level == YES or not os.path.exists(value)
    )


def _distinct(values: Iterable[str]) -> list[str]:
    telling = (value for value in values if len(value) >= SHORTEST_KNOWN and not _PATH.match(value))
    return [value for value in dict.fromkeys(telling) if MARK not in value][:MOST_KNOWN]


def _places(text: str, values: Iterable[str]) -> Iterator[Span]:
    """A password such as `ubuntu` is also a word, which stays where it is part of a path or a name."""
    for value in values:
        joined = "_/\\-" if value.isalpha() and value.islower() else ""
        end = 0
        while (start := text.find(value, end)) >= 0:
            end = start + len(value)
            beside = text[max(0, start - 1) : start] + text[end : end + 1]
            if len(value) >= UNMISTAKABLE or not any(sign.isalnum() or sign in joined for sign in beside):
                yield start, end


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _blanked(text: str, spans: list[Span]) -> str:
    parts, position = [], 0
    for start, end in spans:
        parts += [text[position:start], MARK, "\n" * text.count("\n", start, end)]
        position = end
    return "".join(parts) + text[position:]
