"""Finds a Python program's arguments in the user's command, or in the shell script that it runs."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

from gpuwhy.command_line import position_in
from gpuwhy.facts.origins import Origin
from gpuwhy.location import Location, file_name
from gpuwhy.probe.secrets import MARK

_PASSES_ON = ('"$@"', "$@", '"${@}"', "$*", "%*", "@args")
_CONTINUES = ("\\", "^", "`")
# The words of programs that start a script of their own with the rest of their command.
_FORWARDING = {"trl": 2}


@dataclass(frozen=True)
class Invocation:
    argv: Sequence[str]  # of the program
    module: str | None  # that `-m` ran
    command: Sequence[str]  # the user's
    shell_script: str | None  # that it names

    def placed(self, origin: Origin) -> Origin | None:
        """With the place at which to change a flag or a key, if that is known. None if the program makes up its own."""
        origin = replace(
            origin, script=self.module.replace(".__main__", "") if self.module else file_name(self.argv[0])
        )
        first = self._first_word()
        if first is not None:
            return replace(origin, first_word=first)
        if not self.argv[0] or any(map(self._is_program, self.command)):
            return None
        lines = self._lines_in_script()
        words = [word for line in lines for word in (line.code or "").split() if word not in _CONTINUES]
        giving = [line for line in lines if position_in(self._arguments_in(line), origin) is not None]
        if giving:
            is_literal = _given(self._arguments_in(giving[-1]), origin) == _given(self.argv[1:], origin)
            return replace(origin, location=giving[-1]) if is_literal and len(giving) == 1 else origin
        if not lines or (origin.flag and origin.flag.before is not None):
            return origin
        if words[-1] in _PASSES_ON:
            first = 1 + [file_name(word) for word in self.command].index(file_name(lines[0].file))
            rest = self.command[first:]
            return replace(origin, first_word=first) if _same(rest, self.argv[len(self.argv) - len(rest) :]) else origin
        is_plain = not re.search(r"[|&;<>#)]", " ".join(words)) and position_in(self.argv[1:], origin) is None
        return replace(origin, location=lines[-1]) if is_plain else origin

    def inherits(self, variable: str, is_set: bool) -> bool:
        """Whether a variable that is set before the command reaches the program as it is."""
        if any(word.startswith(f"{variable}=") for word in self.command):
            return False
        script = self._script()
        return not is_set or self._first_word() is not None or bool(script and variable not in script[1])

    def _is_program(self, word: str) -> bool:
        def stem(path: str) -> str:
            return re.sub(r"(?i)(\.exe|-script\.pyw?)$", "", file_name(path.strip("\"'")))

        return stem(word) == stem(self.argv[0]) or self.module in (word, f"{word}.__main__")

    def _first_word(self) -> int | None:
        """A launcher may put a `--local_rank` of its own before them."""
        own = [word for word in self.argv[1:] if not re.fullmatch(r"--local[-_]rank=\d+", word)]
        for arguments in (self.argv[1:], own):
            first = len(self.command) - len(arguments)
            if first > 0 and _same(self.command[first:], arguments):
                forwards = _FORWARDING.get(Path(file_name(self.command[0])).stem) == first
                if forwards or (self.command[first - 1] and self._is_program(self.command[first - 1])):
                    return first
        return None

    def _script(self) -> tuple[str, str] | None:
        """The name and the text of the shell script that the command runs."""
        file = self.shell_script
        if not file or file_name(file) not in map(file_name, self.command):
            return None
        try:
            return (file, Path(file).read_text("utf-8-sig", "replace")) if os.path.isfile(file) else None
        except OSError:
            return None

    def _lines_in_script(self) -> list[Location]:
        """Of the one command there that names the program."""
        file, text = self._script() or ("", "")
        commands: list[list[Location]] = [[]]
        for number, line in enumerate(text.split("\n"), 1):
            if not line.lstrip().lower().startswith(("#", "rem ", "::")):
                commands[-1].append(Location(file, number, line.strip()))
                commands += [] if line.rstrip().endswith(_CONTINUES) else [[]]
        naming = [one for one in commands if any(map(self._is_program, " ".join(x.code or "" for x in one).split()))]
        if len(naming) != 1:
            return []
        first = next(at for at, line in enumerate(naming[0]) if any(map(self._is_program, (line.code or "").split())))
        return naming[0][first:]

    def _arguments_in(self, line: Location) -> list[str]:
        words = [word for word in (line.code or "").split() if word not in _CONTINUES]
        return words[next((index + 1 for index, word in enumerate(words) if self._is_program(word)), 0) :]


def _same(one: Sequence[str], other: Sequence[str]) -> bool:
    """The two were filtered for secrets in different processes."""
    return len(one) == len(other) and all(a == b or MARK in a + b for a, b in zip(one, other))


def _given(words: Sequence[str], origin: Origin) -> Sequence[str]:
    index = position_in(words, origin)
    return () if index is None else words[index : index + 1 + bool(origin.flag and words[index] in origin.flag.aliases)]
