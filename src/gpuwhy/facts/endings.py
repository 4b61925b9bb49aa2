"""How a recorded job ended, where no exception tells of it, and whether it stood still."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gpuwhy.location import Location

# "process" is another one's answer through a pipe; "lock" is also an event or a queue.
Wait = Literal["worker", "lock", "socket", "process", "collective", "gpu"]


@dataclass(frozen=True)
class Ending:
    # "failed": by a signal or an error code. "asked": by Ctrl-C or SIGTERM. "unseen": its record breaks off, and
    # the command went on. "open": so does gpuwhy's own record.
    how: Literal["failed", "asked", "unseen", "open"]
    code: int | None = None  # negative for a signal
    own: bool = True  # the code is this process's, and not that of a script around it
    location: Location | None = None  # where it last stood, if it stood there for a while
    stepless: float | None = None  # seconds from its last step to its end, if that was long


@dataclass(frozen=True)
class Hang:
    waits_for: Wait
    seconds: float
    location: Location | None
    inside: str | None = None  # the library function that waits
    rank: int | None = None
    others: tuple[tuple[int, Location | None], ...] = ()  # the other ranks that wait, and where
    worker_at: Location | None = None  # the line on which the awaited worker stands
