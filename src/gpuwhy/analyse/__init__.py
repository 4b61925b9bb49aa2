"""Turns measurements into facts. It is the only reader of a record's events."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Sequence

if TYPE_CHECKING:
    from gpuwhy.analyse.process import Subject


def subjects(folders: Sequence[Path]) -> list[Subject]:
    """The process that a report is about, then other ranks that are worth a look. Empty if none imported torch."""
    # A trace needs none of these, and they take longer to import than a small one takes to read.
    from gpuwhy.analyse import programs
    from gpuwhy.analyse.ranks.group import group_of, notable
    from gpuwhy.analyse.ranks.roster import roster_of
    from gpuwhy.analyse.ranks.subjects import read_ranks, subjects_of
    from gpuwhy.record import reader

    roster = roster_of(folders)
    group = roster and group_of(roster)
    if roster and group and (group.death or any(rank.steps for rank in group.ranks)):
        read = read_ranks(roster, notable(group))
        if read:
            primary, *others = subjects_of(group, read)
            return [programs.beside_ranks(primary, roster), *others]
    return programs.primary_of(reader.read(folders[0]))
