"""A report of `gpuwhy watch` as one screen. What does not fit is left out, least needed first."""

from __future__ import annotations

import textwrap
from typing import Any, Iterator, List, Mapping, NamedTuple, Sequence

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from gpuwhy.render import plain
from gpuwhy.report import Report

BLOCKS = str.maketrans(plain.LEVELS, "▁▂▃▄▅▆▇█")
COLOURS = {"busy": "green", "light": "", "uneven": "", "unknown": "dim"}  # any other state is a problem
PROBLEM = "yellow"
WIDEST_HISTORY, NARROWEST_HISTORY = 60, 8
POINTS_A_COLUMN = 2  # more would average the bursts away
WIDEST_NAME = 20

Row = List[Segment]
BLANK: Row = []


class Detail(NamedTuple):
    spacious: bool = True  # blank lines
    advice: bool = True
    processes: bool = True
    whole_sentences: bool = True
    good_news: bool = True


_DETAILS = tuple(Detail(*[False] * dropped) for dropped in range(len(Detail()) + 1))


class Layout:
    def __init__(self, report: Report, width: int, encoding: str, blocks: bool) -> None:
        """A legacy console's fonts have no `blocks`."""
        self._report, self._width, self._encoding, self._blocks = report, width, encoding, blocks
        self._jobs: Sequence[Mapping[str, Any]] = report.metrics.get("jobs", ())
        table = report.table.rows if report.table else ()
        starts = [number for number, row in enumerate(table) if not row[0].startswith(" ")]
        self._name_width = min(WIDEST_NAME, max((len(table[start][0]) for start in starts), default=0))
        self._gpus = [
            (gpu["index"], self._gpu(gpu, table[start]), table[start + 1 : end])
            for gpu, start, end in zip(report.gpus, starts, [*starts[1:], len(table)])
        ]

    def rows(self, height: int) -> list[Row]:
        for detail in _DETAILS:
            rows = list(self._all(detail))
            if len(rows) <= height:
                return rows
        return [*rows[: height - 1], self._row((f"... {len(rows) - height + 1} more lines", "dim"))]

    def _all(self, detail: Detail) -> Iterator[Row]:
        title = f"gpuwhy watch: the last {self._report.metrics.get('seconds', 0):.0f} s"
        yield self._row((title, "bold"), ("q: quit and report".rjust(self._width - len(title)), "dim"))
        for index, head, processes in self._gpus:
            yield from [BLANK] * detail.spacious
            yield head
            yield from map(self._process, processes if detail.processes else ())
            yield from self._sentences(index, detail)
        elsewhere = [*self._sentences(None, detail), *self._lines()]
        if not self._jobs:
            elsewhere += self._prose(self._report.verdict, "", detail)
        advice = list(self._advice(detail))
        for block in filter(None, (elsewhere, advice)):
            yield from [BLANK] * detail.spacious + block

    def _gpu(self, gpu: Mapping[str, Any], cells: Sequence[str]) -> Row:
        name, busy, memory, clock = cells[:4]
        heat = "" if gpu["temperature"] is None else f" {gpu['temperature']:>3}C"
        name = f"GPU {name[: self._name_width]:<{self._name_width}} "
        for tail in (f" {memory:>13} {clock:>8}{heat}", f" {memory:>13}", ""):
            room = min(WIDEST_HISTORY, self._width - len(name) - len(tail) - 5)
            if room >= NARROWEST_HISTORY:
                break
        values = next((one.values for one in self._report.series if one.label == f"GPU {gpu['index']}"), ())
        history = plain.sparkline(values[-POINTS_A_COLUMN * room :], max(0, room)).rjust(room)
        history = history.translate(BLOCKS) if self._blocks else history
        return self._row((name, "bold"), (f"{busy:>4} ", "bold"), (history, "cyan"), (tail, ""))

    def _process(self, cells: Sequence[str]) -> Row:
        name, busy, memory, _, user, command = cells
        room = max(self._name_width + 4, 13)
        return self._row((f"{name:<{room}} {busy:>4} {memory:>9}  {user[:12]:<8} {command}", ""))

    def _sentences(self, index: int | None, detail: Detail) -> Iterator[Row]:
        for job in self._jobs:
            colour = COLOURS.get(job["state"], PROBLEM)
            if job["gpu"] == index and (detail.good_news or colour == PROBLEM):
                yield from self._prose(job["verdict"], colour, detail, "" if index is None else "  ")

    def _lines(self) -> Iterator[Row]:
        if self._report.lines:
            yield self._row((plain.lines_title(self._report), "bold"))
        for row in self._report.lines:
            place = plain.line_place(row)
            head = f"  {plain.line_head(row)} "
            yield self._row((head, ""), (place, "cyan"), (f"  {(row.location and row.location.code) or ''}", ""))

    def _advice(self, detail: Detail) -> Iterator[Row]:
        if not detail.advice:
            return
        fix = next((finding.fix for finding in self._report.findings if finding.is_problem), None)
        if fix:
            yield from self._prose(" ".join((fix.text, *fix.commands)), "", detail)
        for text in self._report.unknown:
            yield from self._prose(f"Not known: {text}", "dim", detail)

    def _prose(self, text: str, style: str, detail: Detail, lead: str = "") -> list[Row]:
        text, room = plain.printable(" ".join(text.split()), self._encoding), max(10, self._width - len(lead))
        folds = detail.whole_sentences and len(text) > room
        rows = textwrap.wrap(text, room, break_on_hyphens=False) if folds else [text]
        return [self._row((lead + row, style)) for row in rows]

    def _row(self, *parts: tuple[str, str]) -> Row:
        row = [Segment(plain.printable(text, self._encoding), Style.parse(style or "none")) for text, style in parts]
        if sum(cell_len(segment.text) for segment in row) <= self._width:
            return row
        return [*Segment.adjust_line_length(row, max(0, self._width - 3)), Segment("..."[: self._width])]
