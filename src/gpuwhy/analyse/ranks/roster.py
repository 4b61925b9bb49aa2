"""Who took part in a job: the last word of each rank, in the job's last attempt."""

from __future__ import annotations

import collections
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from gpuwhy.errors import GpuwhyError
from gpuwhy.record import nodes, reader
from gpuwhy.record.reader import Event
from gpuwhy.record.tails import last_events
from gpuwhy.record.writer import SUPERVISOR_FILE


@dataclass(frozen=True, eq=False)
class Member:
    """A process, by the end of its file. Each event is empty if there is none."""

    folder: Path
    file: str
    said: Event  # its last `rank` event
    error: Event
    end: Event
    exit: Event  # of the command that gpuwhy started

    @property
    def number(self) -> int:
        return int(self.said["rank"])

    @property
    def steps(self) -> int:
        return int(self.end["steps"] if self.end else self.said["count"])

    @property
    def node(self) -> tuple[Path, str]:
        """Times can be compared only within one."""
        return self.folder, reader.host_of(self.file)


@dataclass(frozen=True)
class Roster:
    members: tuple[Member, ...]  # by rank
    helpers: tuple[Member, ...]  # launchers, and workers that failed
    earlier: tuple[Member, ...]  # ranks of the attempts before the last

    @property
    def restarts(self) -> int:
        again = collections.Counter((member.node, member.number) for member in self.earlier)
        return max([*again.values(), *(member.said["attempt"] for member in self.members)])


def roster_of(folders: Sequence[Path]) -> Roster | None:
    everyone = [member for folder in filter(_has_readable_ranks, folders) for member in _members_in(folder)]
    claims = [member for member in everyone if member.said]
    if not claims:
        return None
    earlier = _superseded(claims)
    members = _primary_group([member for member in claims if member not in earlier])
    taken = {*members, *earlier}
    return Roster(
        tuple(members),
        tuple(member for member in everyone if member not in taken and not member.said.get("joined")),
        tuple(member for member in claims if member in earlier),
    )


def _has_readable_ranks(folder: Path) -> bool:
    """The ranks of a damaged record count as missing, so that the rest are judged."""
    try:
        return nodes.has_ranks(folder) and bool(reader.manifest_of(folder))
    except GpuwhyError:
        return False


def _members_in(folder: Path) -> Iterator[Member]:
    ending = last_events(folder / SUPERVISOR_FILE, ("exit",))["exit"]
    for name in sorted(os.listdir(folder)):
        if reader.is_process_file(name):
            last = last_events(folder / name, ("rank", "error", "end"), needed="rank")
            yield Member(folder, name, last["rank"], last["error"], last["end"], ending)


def _superseded(claims: Sequence[Member]) -> set[Member]:
    """Ranks that their launcher has since started again: after a failure, or because nodes came or went."""
    latest: dict[tuple[Path, str], Member] = {}
    for member in sorted(claims, key=_recency):
        latest[member.node] = member
    found = {member for member in claims if member.said["attempt"] < latest[member.node].said["attempt"]}
    joined = [member for member in claims if member.said["joined"]]
    broken = {_group(member) for member in joined if not member.end or member.error.get("fatal")}
    replaced = {
        _group(member)
        for member in joined
        if latest[member.node].said["joined"] and _group(member) != _group(latest[member.node])
    }
    current = {_group(member) for member in latest.values()}
    gone = replaced & broken if current - (replaced & broken) else set()
    return found | {member for member in joined if _group(member) in gone}


def _recency(member: Member) -> tuple[int, bool, bool, float]:
    """A rank's own helpers inherit its variables, and so claim its number."""
    return member.said["attempt"], member.said["joined"], bool(member.steps), member.said["began"]


def _group(member: Member) -> tuple[str | None, int]:
    return member.said["group"], member.said["world"]


def _primary_group(claims: Sequence[Member]) -> list[Member]:
    """Of several jobs that one script started in turn, it is the one that trained longest."""
    primary = max(claims, key=lambda member: (member.said["joined"], member.said["steady"]["trained"], member.steps))
    group, world = _group(primary)
    fitting = [member for member in claims if _group(member) in ((group, world), (None, world))]
    by_number = {member.number: member for member in sorted(fitting, key=_recency)}
    return [by_number[number] for number in sorted(by_number)]
