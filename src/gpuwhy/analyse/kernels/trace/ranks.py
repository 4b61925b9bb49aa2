"""The traces of one job's ranks. The rank that waits least in collectives is the one that the others wait for."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from gpuwhy.analyse.kernels.trace.job import Profile
from gpuwhy.errors import GpuwhyError
from gpuwhy.facts.kernels import seconds_of
from gpuwhy.facts.ranks import Group, Lag, Rank

NOTABLE_WAIT = 0.1  # of the time
SLOWER = 1.1


def one_for_each_rank(profiles: Sequence[Profile]) -> list[Profile]:
    """A schedule that repeats writes several for a rank, and names them by the time. The last is taken."""
    if len({profile.world for profile in profiles}) > 1:
        raise GpuwhyError("these traces are of different jobs, with different numbers of ranks. Give one job's.")
    by_rank = {profile.job.rank or 0: profile for profile in profiles}
    return [by_rank[rank] for rank in sorted(by_rank)]


def primary_of(profiles: Sequence[Profile]) -> Profile:
    """With the facts of the group."""
    if len(profiles) == 1:
        return profiles[0]
    by_wait = sorted(profiles, key=_wait)
    slow, usual = by_wait[0], by_wait[len(by_wait) // 2]
    ranks = {profile.name: _rank(profile) for profile in profiles}
    lag = _lag(ranks[slow.name], ranks[usual.name], _wait(usual) - _wait(slow))
    primary = slow if lag else usual
    group = Group(max(slow.world or 0, len(profiles)), tuple(ranks.values()), True, lag)
    return replace(primary, facts=replace(primary.facts, group=group))


def _wait(profile: Profile) -> float:
    return profile.work.exposed_communication or 0.0


def _rank(profile: Profile) -> Rank:
    job = profile.job
    forward = seconds_of(one for one in profile.work.operators if not one.backward and one.kind != "communication")
    return Rank(
        job.rank or 0,
        "",
        "finished",
        job.steps,
        job.gpus[0],
        profile.seconds,
        job.timing.step if job.timing else None,
        idle=1 - profile.busy,
        forward=(forward,) * 3 if job.steps and forward else None,
        job=job,
    )


def _lag(slow: Rank, usual: Rank, share: float) -> Lag | None:
    if share < NOTABLE_WAIT:
        return None
    if slow.idle - usual.idle > share / 2:
        return Lag("host", (slow.number,), usual.number, share)
    is_slower = slow.forward and usual.forward and slow.forward[1] > SLOWER * usual.forward[1]
    return Lag("card", (slow.number,), usual.number, share) if is_slower else None
