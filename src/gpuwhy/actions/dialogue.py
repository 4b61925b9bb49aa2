"""Telling the user what will change, and asking."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping, Sequence, TextIO

from gpuwhy import shell
from gpuwhy.facts.machine import Shell
from gpuwhy.render.text import Page


@dataclass(frozen=True)
class Dialogue:
    stream: TextIO
    syntax: Shell
    yes: bool = False
    dry_run: bool = False

    def say(self, text: str, details: Sequence[str] = ()) -> None:
        page = Page(self.stream)
        page.prose(text)
        for row in details:
            page.line("    ", (row, "bold"))
        page.line()
        self.stream.flush()

    def spelled(self, steps: Sequence[Sequence[str]]) -> list[str]:
        return [shell.command(step, self.syntax) for step in steps]

    @property
    def cannot_ask(self) -> str | None:
        """The reason why no change can be confirmed, or None."""
        if self.dry_run:
            return "Nothing was changed (--dry-run)."
        if not self.yes and not (sys.stdin and sys.stdin.isatty()):
            return "Nothing was changed: there is no terminal to ask on. Add --yes to go ahead."
        return None

    def agrees(self, text: str, details: Sequence[str]) -> bool:
        self.say(text, details)
        if self.cannot_ask or self.yes:
            return not self.cannot_ask
        print("Go ahead? [y/N] ", end="", file=self.stream, flush=True)
        agreed = sys.stdin.readline().strip().lower() in ("y", "yes")
        self.say("" if agreed else "Left as it is. (--yes goes ahead without asking.)")
        return agreed

    def run(self, step: Sequence[str], folder: Path | None = None, environ: Mapping[str, str] | None = None) -> bool:
        """The installer's own output is shown as it comes."""
        try:
            code = subprocess.run(step, stdout=self.stream, cwd=folder, env=environ).returncode
        except OSError as error:
            self.say(f"{step[0]} cannot be started: {error.strerror}.")
            return False
        print(file=self.stream, flush=True)
        return code == 0
