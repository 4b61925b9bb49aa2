"""Which processes belong to one job, and what to call it."""

from __future__ import annotations

import functools
import re
from typing import Collection, Iterable, Iterator, Mapping, Sequence

from gpuwhy.facts.watched import Program
from gpuwhy.location import file_name
from gpuwhy.probe.secrets.commands import only_harmless

REMEMBERED = 512  # answers, since the live view asks the same at each refresh
_LAUNCHERS = re.compile(r"torchrun|torch\.distributed\.(run|launch)|accelerate(-launch|\.commands\.\w+)?|deepspeed.*")
_SPAWNED = re.compile(r"from (multiprocessing\.(spawn|forkserver|resource_tracker)|joblib\.externals)|\.popen_loky")
_HELPERS = re.compile(r"resource_tracker|compile_worker|-m wandb\b|wandb-service")
_TAKES_VALUE = ("-X", "-W")


def base_name(path: str) -> str:
    return re.sub(r"(?i)(-script\.py|\.exe)$", "", file_name(path))


@functools.lru_cache(maxsize=REMEMBERED)
def name_of(program: Program) -> str:
    """Its script, its module or its program."""
    word = (_words(program) or ("process",))[_name_at(program)]
    return "a notebook" if word == "ipykernel_launcher" else base_name(word)


def _name_at(program: Program) -> int:
    for number, (before, word) in enumerate(zip(program.words, program.words[1:] if program.python else ()), 1):
        if word in ("-c", "-"):
            break
        if not word.startswith("-") and before not in _TAKES_VALUE:
            return number
    return 0


def _arguments(program: Program) -> list[str]:
    """Lightning gives each further rank of a Hydra job a few more."""
    return [word for word in program.words[_name_at(program) + 1 :] if not word.startswith("hydra.")]


@functools.lru_cache(maxsize=REMEMBERED)
def command_of(program: Program) -> str:
    """Without the folders of its program and script, which would fill the line, or values that may be secret."""
    words = [base_name(word) if n == 0 or word.endswith(".py") else word for n, word in enumerate(_words(program))]
    script = _name_at(program)  # which is always shown, also with a space in its name
    return " ".join(" ".join([*only_harmless(words[:script]), *only_harmless(words[script:])]).split())


def _words(program: Program) -> Sequence[str]:
    """A process that sets its own title has all of it in one word."""
    titled = len(program.words) == 1 and re.search(r" -|=", program.words[0])
    return program.words[0].split() if titled else program.words


class Families:
    def __init__(self, programs: Mapping[int, Program]) -> None:
        self.programs = programs
        self._roots = {pid: self._root(program) for pid, program in programs.items()}
        self._members: dict[int, list[int]] = {}
        for pid, root in self._roots.items():
            self._members.setdefault(root, []).append(pid)

    def root(self, pid: int) -> int:
        """The first process of its job."""
        return self._roots.get(pid, pid)

    def members(self, root: int) -> list[int]:
        return self._members.get(root, [])

    def ancestors(self, pid: int) -> Iterator[Program]:
        """As far as they are followed. Windows keeps a parent's pid when it has passed to a younger process."""
        program, seen = self.programs[pid], {pid}
        while program.parent and program.parent in self.programs and program.parent not in seen:
            parent = self.programs[program.parent]
            if parent.started > program.started:
                return
            seen.add(parent.pid)
            yield parent
            program = parent

    def is_script(self, pid: int) -> bool:
        """Whether it runs the job's own code, rather than being its launcher or spawned by multiprocessing."""
        program = self.programs[pid]
        return not (_LAUNCHERS.fullmatch(name_of(program)) or _SPAWNED.search(" ".join(program.words)))

    def primary(self, pids: Iterable[int]) -> int:
        """Of one job's processes, the one that most likely takes the steps. Its forks are younger."""
        programs = self.programs
        return min(pids, key=lambda pid: (not programs[pid].torch, not self.is_script(pid), programs[pid].started, pid))

    def workers(self, pid: int, on_gpu: Collection[int] = ()) -> list[int]:
        """The Pythons under it that do a part of its work on the CPU, youngest first."""
        under = [
            self.programs[member]
            for member in self.members(self.root(pid))
            if member not in on_gpu and any(ancestor.pid == pid for ancestor in self.ancestors(member))
        ]
        parents = {program.parent for program in under}  # a fork server, or the stub of a virtual environment
        found = [one for one in under if one.pid not in parents and not _HELPERS.search(" ".join(one.words[1:]))]
        return [program.pid for program in sorted(found, key=lambda program: -program.started)]

    def _root(self, program: Program) -> int:
        """A notebook server or a test runner is the parent of several jobs, so being a child is not enough."""
        root = program
        for parent in self.ancestors(program.pid):
            if not _serves(root, parent):
                break
            root = parent
        return root.pid


@functools.lru_cache(maxsize=REMEMBERED)
def _serves(child: Program, parent: Program) -> bool:
    """A fork, a worker, a rank of a launcher, or the same script again: Lightning's ranks, or under a venv's stub."""
    text = " ".join(child.words[1:])
    if child.words == parent.words or _SPAWNED.search(text) or _HELPERS.search(text):
        return True
    again = name_of(child) == name_of(parent) and _arguments(child) == _arguments(parent)
    return child.python and parent.python and (again or bool(_LAUNCHERS.fullmatch(name_of(parent))))
