"""Does a line launch small kernels, or do other work? Kernels show as new tensors a moment later."""

from __future__ import annotations

import sys
import time
from typing import Callable

from .gpu import Gpu
from .journal import Journal, clock
from .stacks import Key, Stacks, frame_of
from .ticker import LATE

SECOND_LOOK, SECOND_LOOKS = 0.0003, 10  # seconds after the first; times for each line


class Votes:
    def __init__(self, journal: Journal, stacks: Stacks, gpu: Gpu) -> None:
        self._journal, self._stacks, self._gpu = journal, stacks, gpu
        self._looks: dict[tuple[int, int], int] = {}

    def take(self, key: Key, late: float, thread: int | None, cpu_clock: Callable[[], float], device: int) -> None:
        """Call from a sampling thread, just after `thread` was seen at `key`."""
        if self._looks.get(key[0], 0) >= SECOND_LOOKS:
            return
        self._looks[key[0]] = self._looks.get(key[0], 0) + 1
        function = self._stacks.function(key)
        if function and function.module.startswith(("torch.nn", "torch.optim")):
            return
        before, began, cpu = self._gpu.allocations(device), clock(), cpu_clock()
        if not before:  # only torch's own caching allocator counts them
            return
        time.sleep(SECOND_LOOK)
        after, later = self._gpu.allocations(device), self._stacks.key(frame_of(thread))
        if after != before and (late > LATE or clock() - began > 2 * LATE or not _in_same_call(key, later)):
            return  # the line ended meanwhile, which says nothing about it
        if after == before and sys.platform == "linux" and cpu_clock() - cpu < SECOND_LOOK / 2:
            return  # nor does a thread that had no core
        self._journal.add("vote", stack=self._stacks.number(key), launches=after != before)


def _in_same_call(key: Key, later: Key) -> bool:
    """Whether the function that the first sample was in is still running, called from the same line."""
    return len(later) >= len(key) and later[-len(key)][0] == key[0][0] and later[len(later) - len(key) + 1 :] == key[1:]
