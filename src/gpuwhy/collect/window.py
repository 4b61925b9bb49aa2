"""The latest readings of the GPUs and the processes, for as far back as they are judged."""

from __future__ import annotations

import collections
import time
from typing import Any, NamedTuple

from gpuwhy.collect import load
from gpuwhy.collect.programs import Programs, Usage
from gpuwhy.facts.watched import Program

SWEEPS = 8  # over all the processes, in one window
LONGEST_UNSWEPT = 3.0  # seconds


class Moment(NamedTuple):
    time: float
    gpus: dict[int, dict[str, Any]]  # as `GpuLoad` reads them, by nvidia-smi's index
    programs: dict[int, Program]
    usages: dict[int, Usage]
    family: frozenset[int]  # the chosen process, and all that it has started
    withheld: frozenset[int] = frozenset()  # other users' processes that are on a GPU, and hidden from this user

    @property
    def listed(self) -> set[int]:
        return _listed(self.gpus)


def _listed(gpus: dict[int, dict[str, Any]]) -> set[int]:
    return {pid for gpu in gpus.values() for pid in gpu["processes"]}


class Window:
    def __init__(self, seconds: float, pid: int | None, has_gpus: bool) -> None:
        self._seconds, self._pid = seconds, pid
        self._load, self._programs = (
            load.GpuLoad() if has_gpus else None,
            Programs(min(seconds / SWEEPS, LONGEST_UNSWEPT)),
        )
        self.moments: collections.deque[Moment] = collections.deque()
        self.ended = False

    def read(self) -> None:
        """Once the chosen process has ended, the window stays as it last was."""
        if self.ended:
            return
        gpus = {gpu["index"]: gpu for gpu in self._load.read()} if self._load else {}
        family = frozenset(process.pid for process in load.family(self._pid)) if self._pid else frozenset()
        programs, usages = self._programs.read(_listed(gpus), family)
        if self._pid and self._pid not in programs:
            self._end()
            return
        withheld = frozenset(filter(load.is_withheld, _listed(gpus) - programs.keys()))
        self.moments.append(Moment(time.time(), gpus, programs, usages, family, withheld))
        while len(self.moments) > 2 and self.moments[1].time <= self.moments[-1].time - self._seconds:
            self.moments.popleft()

    def _end(self) -> None:
        """A job leaves its GPU before it ends, and its launcher ends later still."""
        self.ended = True
        while any(moment.family & moment.listed for moment in self.moments):
            if self.moments[-1].family & self.moments[-1].listed:
                return
            self.moments.pop()
