"""Turns the records of a job into facts."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from gpuwhy.analyse import programs
from gpuwhy.analyse.primary import working
from gpuwhy.analyse.process import Subject
from gpuwhy.analyse.ranks.group import group_of, notable
from gpuwhy.analyse.ranks.roster import Roster, roster_of
from gpuwhy.analyse.ranks.subjects import read_ranks, subjects_of
from gpuwhy.facts.ranks import Group
from gpuwhy.record import nodes, reader
from gpuwhy.record.reader import Events, Record


def subjects(folders: Sequence[Path]) -> list[Subject]:
    """The process that a report is about, then other ranks that are worth a look. Empty if none imported torch."""
    roster = roster_of(folders)
    group, read = _ranks(roster)
    if roster and group and read:
        primary, *others = subjects_of(group, read)
        return [programs.beside_ranks(primary, roster), *others]
    return programs.primary_of(reader.read(folders[0]))


def primary_process(folder: Path) -> tuple[Record, Events] | None:
    """The process that took most steps, or the rank that matters most, not yet analysed."""
    for found in _ranks(roster_of([folder]), most=1)[1].values():
        return found
    record = reader.read(folder)
    peers = working(record)
    return (nodes.seen_from(record, peers[0]), peers[0]) if peers else None


def _ranks(roster: Roster | None, most: int | None = None) -> tuple[Group | None, dict[int, tuple[Record, Events]]]:
    group = roster and group_of(roster)
    if not roster or not group or not (group.death or any(rank.steps for rank in group.ranks)):
        return None, {}
    return group, read_ranks(roster, notable(group)[:most])
