"""The ranks of a job's last attempt, from the last events of each. No file is read whole."""

from __future__ import annotations

import collections
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from gpuwhy.errors import GpuwhyError
from gpuwhy.record import events, nodes, reader
from gpuwhy.record.reader import Events
from gpuwhy.record.store import SUPERVISOR_FILE


@dataclass(frozen=True, eq=False)
class Process:
    """A process, as the end of its file shows it."""

    folder: Path
    tail: Events  # its last rank, error and end
    exit: events.Exit | None  # of the command that gpuwhy started

    @property
    def error(self) -> events.Error | None:
        return self.tail.last(events.Error)

    @property
    def end(self) -> events.End | None:
        return self.tail.end

    @property
    def node(self) -> tuple[Path, str]:
        """Its record and host. Times can be compared only within one node."""
        return self.folder, self.tail.host


@dataclass(frozen=True, eq=False)
class Member(Process):
    """A process that says it is a rank."""

    status: events.Rank

    @property
    def number(self) -> int:
        return self.status.rank

    @property
    def steps(self) -> int:
        return self.end.steps if self.end else self.status.count


@dataclass(frozen=True)
class Roster:
    members: tuple[Member, ...]  # by rank
    helpers: tuple[Process, ...]  # launchers, and workers that failed
    earlier: tuple[Member, ...]  # ranks of the attempts before the last

    @property
    def restarts(self) -> int:
        again = collections.Counter((member.node, member.number) for member in self.earlier)
        return max([*again.values(), *(member.status.attempt for member in self.members)])


def roster_of(folders: Sequence[Path]) -> Roster | None:
    everyone = [process for folder in filter(_has_readable_ranks, folders) for process in _processes_in(folder)]
    claims = [process for process in everyone if isinstance(process, Member)]
    if not claims:
        return None
    earlier = _superseded(claims)
    members = _primary_group([member for member in claims if member not in earlier])
    taken = {*members, *earlier, *(member for member in claims if member.status.joined)}
    return Roster(
        tuple(members),
        tuple(process for process in everyone if process not in taken),
        tuple(member for member in claims if member in earlier),
    )


def _has_readable_ranks(folder: Path) -> bool:
    """The ranks of a damaged record count as missing, so that the rest are judged."""
    try:
        return nodes.has_ranks(folder) and bool(reader.manifest_of(folder))
    except GpuwhyError:
        return False


def _processes_in(folder: Path) -> Iterator[Process]:
    ending = reader.last_events(folder / SUPERVISOR_FILE, events.Exit).last(events.Exit)
    for name in filter(reader.is_process_file, sorted(os.listdir(folder))):
        tail = reader.last_events(folder / name, events.Rank, events.Error, events.End, needed=events.Rank)
        status = tail.last(events.Rank)
        yield Member(folder, tail, ending, status) if status else Process(folder, tail, ending)


def _superseded(claims: Sequence[Member]) -> set[Member]:
    """Ranks that their launcher has since started again: after a failure, or because nodes came or went."""
    latest: dict[tuple[Path, str], Member] = {}
    for member in sorted(claims, key=_recency):
        latest[member.node] = member
    found = {member for member in claims if member.status.attempt < latest[member.node].status.attempt}
    joined = [member for member in claims if member.status.joined]
    broken = {_group(member) for member in joined if not member.end or (member.error and member.error.fatal)}
    replaced = {
        _group(member)
        for member in joined
        if latest[member.node].status.joined and _group(member) != _group(latest[member.node])
    }
    current = {_group(member) for member in latest.values()}
    gone = replaced & broken if current - (replaced & broken) else set()
    return found | {member for member in joined if _group(member) in gone}


def _recency(member: Member) -> tuple[int, bool, bool, float]:
    """Orders the processes that claim one rank. A rank's own helpers inherit its variables, and so its number."""
    return member.status.attempt, member.status.joined, bool(member.steps), member.status.began


def _group(member: Member) -> tuple[str | None, int]:
    return member.status.group, member.status.world


def _primary_group(claims: Sequence[Member]) -> list[Member]:
    """The ranks of the job that trained longest, if one script started several in turn."""
    primary = max(claims, key=lambda member: (member.status.joined, member.status.steady.trained, member.steps))
    group, world = _group(primary)
    fitting = [member for member in claims if _group(member) in ((group, world), (None, world))]
    by_number = {member.number: member for member in sorted(fitting, key=_recency)}
    return [by_number[number] for number in sorted(by_number)]
