"""gpuwhy's own reports, read back.

Anyone can write text that looks like one, so a report's advice and commands are never taken over.
"""

from __future__ import annotations

import re
from typing import Any, Collection, Match

from gpuwhy.location import Location
from gpuwhy.parse.paste import Paste
from gpuwhy.parse.squeezed import shortened
from gpuwhy.report import Finding, Fix, Report

_HEAD = r"(?:#{1,4} )?gpuwhy report: (problem|healthy|unknown)"
_END = r"end of gpuwhy report(?: \(version [\w.]{1,20}\))?"
_FINDING = r"\d{1,2}\. ([a-z][a-z\s-]{4,40}?) \((error|warning|info), (measured|likely)\):"
_PART = r"\b(evidence|at line|fix|note|not known|figures):(?=\s|$)"
_TAG = r"\[([a-z-]{4,40})(?:,\s+likely)?\]"
_ADVICE = r"(?m)^([> \t]{0,12})(?:Fix {5}|Note {4}|Change {2}|Run {5}|Prove {3}|Also {4})\S.*(?:\n\1 {8}.*)*"
MAX_REPORTS = 8


def without_advice(text: str, ids: Collection[str]) -> str:
    """In a report copied from a terminal, the GPUs, versions and settings that the advice names are no facts."""
    return re.sub(_ADVICE, "", text) if any(tag in ids for tag in re.findall(_TAG, text)) else text


def split(paste: Paste, ids: Collection[str]) -> tuple[list[Report], Paste]:
    """The Markdown reports in a text, and the text without them."""
    heads = list(paste.all(_HEAD, MAX_REPORTS)) if paste.has("gpuwhy") else []
    reports, rest, position = [], [], 0
    for head, following in zip(heads, [*heads[1:], None]):
        limit = following.start() if following else len(paste.low)
        end = paste.find(_END, head.end(), limit)
        reports.append(_report(paste, head, end.start() if end else limit, ids))
        rest.append(paste.text[position : head.start()])
        # Where a report was cut off, what follows it can be told from it only if it has no advice.
        position = end.end() if end else limit if head[1] == "problem" else head.end()
    return reports, Paste("\n".join([*rest, paste.text[position:]])) if heads else paste


def _report(paste: Paste, head: Match[str], end: int, ids: Collection[str]) -> Report:
    titles = [title for title in paste.all(_FINDING) if head.end() <= title.start() < end]
    stops = [title.start() for title in titles] + [end]
    findings = (_finding(paste, title, stop) for title, stop in zip(titles, stops[1:]))
    status: Any = head[1]
    verdict = _parts(paste, head.end(), stops[0])[""]
    return Report(status, shortened(verdict), tuple(finding for finding in findings if finding.id in ids))


def _finding(paste: Paste, title: Match[str], end: int) -> Finding:
    parts = _parts(paste, title.end(), end)
    name = title[1].replace(" ", "")
    severity: Any = title[2]
    confidence: Any = title[3]
    place = re.match(r"(\d{1,7}) of (\S{1,200})", parts.get("at line", ""))
    return Finding(
        name,
        severity,
        confidence,
        shortened(parts[""]),
        tuple(shortened(line) for line in parts.get("evidence", "").split("\n")[:12] if line),
        Location(place[2], int(place[1])) if place else None,
        Fix(
            "Follow the report's own advice, which is not repeated here, or read about the finding.",
            (f"gpuwhy rules {name}",),
        ),
    )


def _parts(paste: Paste, start: int, end: int) -> dict[str, str]:
    """The labelled parts of a span. What comes before the first label is under the empty one."""
    parts: dict[str, str] = {}
    name = ""
    while True:
        label = paste.find(_PART, start, end)
        while label and not paste.text[label.start()].isupper():
            label = paste.find(_PART, label.end(), end)
        text = paste.text[start : label.start() if label else end].strip()
        parts.setdefault(name, text if name == "evidence" else re.sub(r"\\([!-/:-@\[-`{-~])", r"\1", text))
        if not label:
            return parts
        name, start = label[1], label.end()
