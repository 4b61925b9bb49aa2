"""The processes that may be jobs: who they are, which libraries they have loaded, and how hard they work."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import AbstractSet, Callable, Collection, NamedTuple, TypeVar

import psutil

from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.facts.watched import Program

SHORTEST_WAIT, LONGEST_WAIT = 2.0, 300.0  # seconds between looks at what a process is
LOADING = 0.3  # CPU seconds: less than importing torch takes
_TORCH = re.compile(r"(?im)([A-Z]:\\.*|/.*)[/\\]lib[/\\](?:lib)?torch_python\.(?:so|dll|dylib)")

Answer = TypeVar("Answer")


class Usage(NamedTuple):
    """The counters are totals since the process began."""

    cpu: float
    wakes: int  # counted only for a process that is on a GPU, or chosen
    ram: int
    running: bool


def libraries(pid: int) -> str | None:
    """The files that a process has mapped, one a line. None where only its owner may know, empty if it has ended."""
    try:
        if sys.platform == "linux":
            return os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
        return "\n".join(region.path for region in psutil.Process(pid).memory_maps())
    except (PermissionError, psutil.AccessDenied, AttributeError):  # macOS has no memory_maps
        return None
    except (OSError, psutil.Error):
        return ""


def may_use_cuda(pid: int) -> bool:
    """In a container NVML gives the host's pids, which here may be those of quite other processes."""
    mapped = libraries(pid) if sys.platform == "linux" else None
    return mapped is None or "libcuda" in mapped


class Programs:
    """Follows every Python, the processes that NVML lists, and those that were chosen."""

    def __init__(self, sweep_seconds: float) -> None:
        """A server may have hundreds of Pythons, so those on no GPU are read only once in `sweep_seconds`."""
        self._sweep_seconds, self._swept = sweep_seconds, -math.inf
        self._followed: dict[int, _Followed] = {}
        self._listed: AbstractSet[int] = set()
        self._others: dict[int, float] = {}  # when each is next asked whether it is a Python

    def read(self, listed: AbstractSet[int], chosen: AbstractSet[int]) -> tuple[dict[int, Program], dict[int, Usage]]:
        now, wanted = time.time(), listed | chosen
        usages, newly, self._listed = {}, listed - self._listed, listed
        sweeps = bool(newly) or now >= self._swept + self._sweep_seconds
        pids = set(psutil.pids()) - {os.getpid()} if sweeps else set()
        if sweeps:
            self._swept = now
            self._meet(pids, wanted)
        for pid, followed in list(self._followed.items()):
            due = now >= followed.next_look
            if pid not in wanted and not (sweeps and (due or followed.program.torch or pid not in pids)):
                continue
            usage = _usage(followed.process, with_wakes=pid in wanted)
            if usage is None:
                del self._followed[pid]
                continue
            usages[pid] = usage
            if due or pid in newly:  # one that has just come onto a GPU has loaded the driver
                followed.look(usage, anyway=pid in newly)
        return {pid: followed.program for pid, followed in self._followed.items()}, usages

    def _meet(self, pids: set[int], wanted: Collection[int]) -> None:
        """Most new processes are gone within a moment. One that is no Python may yet become one."""
        now = time.time()
        first = now + SHORTEST_WAIT if self._others else now
        self._others = {pid: self._others.get(pid, first) for pid in pids - self._followed.keys()}
        for pid in [pid for pid, due in self._others.items() if due <= now or pid in wanted]:
            self._others[pid] = now + LONGEST_WAIT
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if pid in wanted or _is_python(process):
                    self._followed[pid] = _Followed(process, _program(process))
                else:
                    self._others[pid] = _next_look(process.create_time())


@dataclass
class _Followed:
    process: psutil.Process
    program: Program
    next_look: float = 0.0
    cpu: float = -math.inf  # its CPU time when its libraries were last read

    def look(self, usage: Usage, anyway: bool) -> None:
        """Only a process that has worked can have loaded torch, or have become another program."""
        program = self.program
        settled = program.torch and (program.driver or program.cpu_build)
        if not settled and (anyway or usage.cpu - self.cpu >= LOADING):
            self.program, self.cpu = _with_libraries(_program(self.process), self.process), usage.cpu
        self.next_look = _next_look(program.started)


def _next_look(started: float) -> float:
    """The older a process, the less likely it is to change."""
    now = time.time()
    return now + min(LONGEST_WAIT, max(SHORTEST_WAIT, (now - started) / 2))


def _is_python(process: psutil.Process) -> bool:
    """Its name will not do: a script's process is named after the script, and torch renames threads."""
    return "python" in os.path.basename(_ask(process.exe) or (_ask(process.cmdline) or [""])[0]).lower()


def _ask(question: Callable[[], Answer]) -> Answer | None:
    """Each may be refused on its own, and on Windows with a bare OSError."""
    with contextlib.suppress(psutil.Error, OSError, KeyError):
        return question()
    return None


def _program(process: psutil.Process) -> Program:
    words = tuple(filter(None, _ask(process.cmdline) or [_ask(process.name) or ""]))
    python = _is_python(process) or any("python" in os.path.basename(word).lower() for word in words[:1])
    started = _ask(process.create_time) or 0.0
    return Program(process.pid, _ask(process.ppid), started, _ask(process.username), words, python)


def _with_libraries(program: Program, process: psutil.Process) -> Program:
    mapped = libraries(program.pid)
    if not mapped:
        return program
    program = replace(program, driver="libcuda.so" in mapped or "nvcuda.dll" in mapped)
    end = mapped.find("torch_python")
    torch = _TORCH.search(mapped, mapped.rfind("\n", 0, end) + 1) if end >= 0 else None
    if not torch:
        return program
    environ = _ask(process.environ) or {}
    job = os.environ.get("SLURM_JOB_ID")  # inside one job, NVML shows only the GPUs of that job
    return replace(
        program,
        torch=torch[1],
        interpreter=_interpreter(Path(torch[1])),
        cpu_build="torch_cuda" not in mapped,
        mask=environ.get(VISIBLE_DEVICES),
        out_of_sight="torch_hip" in mapped or "torch_xpu" in mapped or job not in (None, environ.get("SLURM_JOB_ID")),
    )


@functools.lru_cache(maxsize=32)
def _interpreter(torch: Path) -> str | None:
    """The process's own program will not do: for a virtual environment, that is the Python that it was made from."""
    names = ("bin/python", "Scripts/python.exe", "python.exe")
    found = (prefix / name for prefix in list(torch.parents)[2:4] for name in names)
    return next((str(path) for path in found if os.path.isfile(path)), None)


def _usage(process: psutil.Process, with_wakes: bool) -> Usage | None:
    """None once it has ended."""
    try:
        with process.oneshot():
            status = process.status()
            if status == psutil.STATUS_ZOMBIE:
                return None
            running = status == psutil.STATUS_RUNNING and sys.platform == "linux"  # elsewhere it means "not stopped"
            cpu, wakes = sum(process.cpu_times()[:2]), sum(process.num_ctx_switches()) if with_wakes else 0
            return Usage(cpu, wakes, process.memory_info().rss, running)
    except psutil.NoSuchProcess:
        return None
    except (psutil.Error, OSError, NotImplementedError):
        return Usage(0.0, 0, 0, False)
