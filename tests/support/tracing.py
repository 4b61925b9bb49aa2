"""Runs a small program under the tracer, follows the advice as a user would, and runs it again."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from gpuwhy.advice.forms import forms_of
from gpuwhy.analyse.origins import origins_in
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job
from gpuwhy.facts.machine import Machine
from gpuwhy.record import events, reader

LIBRARY = Path(__file__).with_name("loaders.py").read_text()


class Program:
    def __init__(self, folder, text, command="python train.py", **files):
        """In a file's name, `__` stands for a slash and the last `_` for a dot."""
        self.folder, self.command = folder, command
        files = {
            "train_py": "from loaders import *\n" + textwrap.dedent(text).lstrip("\n"),
            **files,
            "site-packages__loaders_py": LIBRARY,
        }
        for name, content in files.items():
            path = folder / ".".join(name.replace("__", "/").rsplit("_", 1))
            path.parent.mkdir(exist_ok=True, parents=True)
            path.write_text(textwrap.dedent(content).lstrip("\n"))
        words = [word for word in command.split() if not word.partition("=")[0].isupper()]
        self.facts = Facts(machine=Machine(shell="posix"), job=Job(0, command=tuple(words)))
        manifest = events.Manifest(1, 0, typed=words, shell_script=str(folder / "run.sh"))
        rows = self.run(command, WATCH="1")
        self.loaders = rows["loader"]
        self.origins = [origins_in(reader.checked(row, events.Origins), manifest) for row in rows["traced"]]

    def run(self, command, **variables):
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        environ = {**os.environ, **variables, "PYTHONPATH": str(self.folder / "site-packages"), "PATH": path}
        done = subprocess.run(command, shell=True, cwd=self.folder, env=environ, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        self.stderr, rows = done.stderr, [line.partition(" ") for line in done.stdout.splitlines()]
        return {kind: [json.loads(row[2]) for row in rows if row[0] == kind] for kind in ("loader", "traced")}

    def advice(self, **wanted):
        """For the first loader. It is followed, and must give that loader those values."""
        assert set(wanted) <= set(self.origins[0]), self.origins
        forms = forms_of(self.facts, {self.origins[0][name]: value for name, value in wanted.items()})
        for edit in forms.edits:
            lines = Path(edit.location.file).read_text().split("\n")
            lines[edit.location.line - 1] = lines[edit.location.line - 1].replace(edit.location.code, edit.code)
            Path(edit.location.file).write_text("\n".join(lines) + "\n")
        after = self.run(forms.commands[0] if forms.commands else self.command)["loader"][0]
        assert {name: after[name] for name in wanted} == wanted, forms
        return " | ".join([*forms.commands, *(f"{edit.location} {edit.code}" for edit in forms.edits)])
