"""The parts of the user's files that a page shows: the lines that cost time or cause a finding, and those around."""

from __future__ import annotations

import collections
from dataclasses import dataclass, replace
from typing import Iterator, Sequence

from gpuwhy.location import file_name
from gpuwhy.report import LineShare, Picture, Report, Source

CONTEXT = 3  # lines on each side
LONGEST_LINE = 300


@dataclass(frozen=True)
class Row:
    number: int | None
    code: str
    shares: tuple[LineShare, ...] = ()
    findings: tuple[int, ...] = ()  # by their numbers in the report
    after_gap: bool = False

    @property
    def share(self) -> float:
        return sum(part.share for part in self.shares)


@dataclass(frozen=True)
class Listing:
    file: str | None  # None for the time that belongs to no line of the user's
    rows: tuple[Row, ...]
    trouble: str | None = None

    @property
    def widest(self) -> float:
        return max(row.share for row in self.rows)

    @property
    def name(self) -> str:
        return file_name(self.file) if self.file else "No line of yours"


def gpu_listings(report: Report, picture: Picture | None) -> list[Listing]:
    """Only of lines whose text is known, which a trace does not hold."""
    lines = [
        LineShare(row.share, row.kind, row.location) for row in report.gpu_lines if row.location and row.location.code
    ]
    return listings(replace(report, findings=()), picture, lines)


def listings(report: Report, picture: Picture | None, lines: Sequence[LineShare]) -> list[Listing]:
    """The file that costs most comes first."""
    sources = {source.file: source for source in picture.sources} if picture else {}
    placed = [line.location for line in lines if line.location and line.location.line]
    for file in dict.fromkeys(place.file for place in placed):
        quoted = {place.line or 0: place.code or "" for place in placed if place.file == file}
        sources.setdefault(file, Source(file, quoted, "no-file"))
    found = [Listing(file, tuple(_rows(one, lines, report)), one.trouble) for file, one in sources.items()]
    unplaced = tuple(line for line in lines if not (line.location and line.location.line))
    found += [Listing(None, (Row(None, "", unplaced),))] if unplaced else []
    return sorted((one for one in found if one.rows), key=lambda one: -sum(row.share for row in one.rows))


def _rows(source: Source, lines: Sequence[LineShare], report: Report) -> Iterator[Row]:
    shares, findings = collections.defaultdict(list), collections.defaultdict(list)
    for line in lines:
        if line.location and line.location.file == source.file and line.location.line:
            shares[line.location.line].append(line)
    for number, finding in enumerate((one for one in report.findings if one.is_problem), 1):
        if finding.location and finding.location.file == source.file and finding.location.line:
            findings[finding.location.line].append(number)
    reach = 0 if source.trouble else CONTEXT
    marked = {*shares, *findings}
    near = {number + offset for number in marked for offset in range(-reach, reach + 1)}
    near |= {number + 1 for number in near if number + 2 in near and reach}  # a gap would be as tall as that line
    code = source.lines
    shown = sorted(number for number in near if number in code or number in marked)
    for before, number in zip([None, *shown], shown):
        text = code.get(number, "")
        text = text if len(text) <= LONGEST_LINE else text[:LONGEST_LINE] + "..."
        yield Row(number, text, tuple(shares[number]), tuple(findings[number]), before not in (None, number - 1))
