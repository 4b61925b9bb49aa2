"""Reads the frames of other threads, which run on meanwhile.

Before Python 3.12, making a frame's object can set off a collection. A finalizer may then let go of the GIL, the thread
goes on, and the interpreter crashes or deadlocks. So `f_back` of another thread's frame is read only here.
"""

from __future__ import annotations

import gc
import sys
from itertools import accumulate, chain, islice, repeat, takewhile
from types import FrameType
from typing import Iterable, TypeVar

Item = TypeVar("Item")


def all_frames() -> dict[int, FrameType]:
    """They lead back to this call, so a variable that held them here would be a cycle, and keep the job's tensors."""
    return _uncollected(islice(iter(sys._current_frames, None), 1))[0]


def frame_of(thread: int | None) -> FrameType | None:
    return all_frames().get(thread or 0)


def outwards(frame: FrameType | None) -> list[FrameType]:
    """It, and its callers."""
    return _uncollected(takewhile(bool, accumulate(repeat("f_back"), getattr, initial=frame))) if frame else []


def _uncollected(items: Iterable[Item]) -> list[Item]:
    """No byte code runs inside `list`, so no other thread does, and none can see or change the collector's state."""
    if sys.version_info >= (3, 12):
        return list(items)
    by_state = (items, chain(iter(gc.disable, None), items, iter(gc.enable, None)))
    return list(chain.from_iterable(map(by_state.__getitem__, islice(iter(gc.isenabled, None), 1))))
