"""Finds the ranks that the others wait for.

All ranks take equally long for a step, and those that wait look busy. A rank that is late on the host has the idle
GPU. One whose GPU is slower needs longer for the forward pass, in which it does not yet wait for anybody.
"""

from __future__ import annotations

import math
from typing import Callable, Sequence

from gpuwhy.facts.ranks import Lag, Rank

MIN_SHARE = 0.09  # of the time, which is a gain of a tenth
SAMPLES_A_SECOND = 50  # of the probe, in a run that is short enough for chance to matter
IN_STEP = 0.2  # how far the step times of two ranks may differ, if they are to be waiting for each other
SLOWER_GPU = 1.15
PASSES = 3  # a training step costs the GPU about this many forward passes


def lag_of(ranks: Sequence[Rank]) -> Lag | None:
    measured = [rank for rank in ranks if rank.beat]
    timed = [rank for rank in measured if rank.forward]
    return _lag(measured, _late_on_host, _own) or _lag(timed, _late_on_gpu, _forward_share)


def _lag(
    ranks: Sequence[Rank], lateness: Callable[[Rank, Rank, int], float], measure: Callable[[Rank], float]
) -> Lag | None:
    if len(ranks) < 2:
        return None
    usual = sorted(ranks, key=measure)[(len(ranks) - 1) // 2]
    late = {rank.number: lateness(rank, usual, len(ranks)) for rank in ranks if _in_step(rank, usual)}
    slow = sorted((rank for rank in ranks if late.get(rank.number, 0) >= MIN_SHARE), key=lambda one: -late[one.number])
    if not slow:
        return None
    aside = slow[0].aside - usual.aside > slow[0].idle - usual.idle
    numbers, share = tuple(rank.number for rank in slow), late[slow[0].number]
    return Lag("card" if lateness is _late_on_gpu else "aside" if aside else "host", numbers, usual.number, share)


def _in_step(rank: Rank, usual: Rank) -> bool:
    return abs((rank.beat or 0) / (usual.beat or 1) - 1) <= IN_STEP


def _own(rank: Rank) -> float:
    return rank.idle + rank.aside


def _forward_share(rank: Rank) -> float:
    return rank.forward[1] / rank.beat if rank.forward and rank.beat else 0.0


def _late_on_host(rank: Rank, usual: Rank, count: int) -> float:
    """How much more this rank idles than the usual one, or 0 if that may be chance: among many, one is unlucky."""
    variance = sum(one.idle * max(0.0, 1 - one.idle) / (SAMPLES_A_SECOND * one.seconds) for one in (rank, usual))
    excess = _own(rank) - _own(usual)
    return excess if excess > max(3.0, math.sqrt(2 * math.log(count)) + 1) * math.sqrt(variance) else 0.0


def _late_on_gpu(rank: Rank, usual: Rank, count: int) -> float:
    """Buffers are sent at the start of a forward pass, so one can also be long because another rank's host is late."""
    assert rank.forward
    assert usual.forward
    if rank.forward[0] <= usual.forward[2] or rank.forward[1] < SLOWER_GPU * usual.forward[1]:
        return 0.0
    excess = _forward_share(rank) - _forward_share(usual) - max(0.0, usual.idle - rank.idle)
    return min(PASSES * excess, (1 - rank.idle) * (1 - usual.forward[1] / rank.forward[1]))


def waits(ranks: Sequence[Rank], lag: Lag | None) -> dict[int, float]:
    """The share of its time that each rank waits for the slowest."""
    measured = [rank for rank in ranks if rank.beat]
    if not lag or lag.cause != "card":
        most = max(map(_own, measured), default=0.0)
        return {rank.number: min(1.0, most - _own(rank)) for rank in measured}
    shares = {rank.number: _forward_share(rank) for rank in measured if rank.forward}
    slowest, scale = shares[lag.ranks[0]], lag.share / (shares[lag.ranks[0]] - shares[lag.usual])
    return {number: min(1.0, max(0.0, scale * (slowest - share))) for number, share in shares.items()}
