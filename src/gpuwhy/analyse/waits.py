"""What a process that takes no steps is waiting for, from the probe's note of its pause.

Only a wait that is recognised counts. So a sleep, a prompt and a server with no requests are none.
"""

from __future__ import annotations

import re
from typing import Sequence

from msgspec import structs

from gpuwhy.analyse.frames import Frame, Stack, frame_of
from gpuwhy.facts.endings import Hang, Wait
from gpuwhy.record import events

PATIENCE = 30.0  # seconds of standing still
EARLIER = 3.0  # times the longest wait that the job has come back from
UNSURE = 4.0  # times the patience: for a first batch, and for a GPU, whose queue may hold minutes of work

_DEBUGGERS = ("pdb", "bdb", "ipdb", "pudb", "code", "debugpy", "pydevd", "_pydevd_bundle", "getpass")
_BY_CHOICE = re.compile(r"\b(sleep|input|breakpoint|pause|_?accept)\(|\bstdin\b")
_FOR_BATCH = ("torch.utils.data.dataloader:_try_get_data", "torch.utils.data.dataloader:_get_data")
_COLLECTIVES = ("torch.distributed.distributed_c10d:", "torch.distributed._functional_collectives:")
_LOCK = re.compile(r"\.acquire\((True)?\)|_semlock\.__enter__|(?i:^with [\w.]*(lock|mutex)\w*:)")
_SOCKET = re.compile(r"\.(recv|recv_into|recvfrom|sendall)\(")


def stack_in(pause: events.Pause) -> Stack:
    return Stack(map(frame_of, pause.frames))


def wait_of(pause: events.Pause) -> tuple[Wait, float] | None:
    """What it waits for, and for how many seconds it has."""
    stack = stack_in(pause)
    leaf = stack.leaf
    if not leaf or _BY_CHOICE.search(leaf.code) or pause.debugged or leaf.package in _DEBUGGERS:
        return None
    collective = stack.passes(_COLLECTIVES, everywhere=True)
    if pause.gpu:
        return "collective" if collective else "gpu", min(pause.gpu, pause.still)
    if stack.passes(_FOR_BATCH, everywhere=True):  # the loader wakes every few seconds, to see that its workers live
        return "worker", pause.still
    if collective or (pause.world > 1 and leaf.module.startswith(("torch.autograd", "torch.nn.parallel"))):
        return "collective", pause.asleep
    kind = _blocked_on(leaf)
    return (kind, pause.asleep) if kind else None


def _blocked_on(leaf: Frame) -> Wait | None:
    if leaf.module == "multiprocessing.connection":
        return "process" if leaf.function in ("_recv", "_send") else None
    if leaf.module in ("socket", "ssl") or _SOCKET.search(leaf.code):
        return "socket"
    # A thread that is joined may well be asleep, and a wait with a timeout is how many programs sleep.
    return "lock" if _LOCK.search(leaf.code) and leaf.function != "_shutdown" else None


def overdue(pauses: Sequence[events.Pause], patience: float) -> list[events.Waiting]:
    """The processes that have waited too long. One that the others wait for is first."""
    waits = [(pause, wait) for pause in pauses if (wait := wait_of(pause))]
    waiting = [events.Waiting(**structs.asdict(pause), waits_for=kind, seconds=time) for pause, (kind, time) in waits]
    long = [pause for pause in waiting if pause.seconds >= _allowed(pause, patience)]
    found = [pause for pause in long if _has_work_to_do(pause, len({other.rank for other in long}))]
    return sorted(found, key=lambda pause: (pause.waits_for in ("collective", "gpu"), not pause.steps, pause.rank or 0))


def _allowed(pause: events.Pause, patience: float) -> float:
    unsure = pause.gpu or not pause.steps
    return max(patience * (UNSURE if unsure else 1.0), EARLIER * pause.longest)


def _has_work_to_do(pause: events.Waiting, waiting_ranks: int) -> bool:
    """Whether the wait is a fault. A rank may wait for one that saves or evaluates, and a server for a request."""
    if pause.waits_for in ("collective", "gpu"):
        return bool(waiting_ranks >= pause.world and (pause.gpu or pause.trains or not pause.serves))
    return bool(pause.waits_for == "worker" or (pause.trains and not pause.serves))


def hang_in(event: events.Hang, since: float = 0.0) -> Hang:
    """`since` is the number of seconds that the hang went on after the event."""
    first, *others = event.waiting
    stack = stack_in(first)
    ranks = tuple((other.rank, stack_in(other).location) for other in others if other.rank is not None)
    return Hang(first.waits_for, first.seconds + since, stack.location, stack.library_call, first.rank, ranks)
