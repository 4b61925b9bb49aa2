"""Turns measurements into facts. It is the only reader of a record's events."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from gpuwhy.analyse import programs
from gpuwhy.analyse.process import Subject
from gpuwhy.analyse.ranks.group import group_of, notable
from gpuwhy.analyse.ranks.roster import roster_of
from gpuwhy.analyse.ranks.subjects import read_ranks, subjects_of
from gpuwhy.record import reader


def subjects(folders: Sequence[Path]) -> list[Subject]:
    """The process that a report is about, then other ranks that are worth a look. Empty if none imported torch."""
    roster = roster_of(folders)
    group = roster and group_of(roster)
    if roster and group and (group.death or any(rank.steps for rank in group.ranks)):
        read = read_ranks(roster, notable(group))
        if read:
            primary, *others = subjects_of(group, read)
            return [programs.beside_ranks(primary, roster), *others]
    return programs.primary_of(reader.read(folders[0]))
