"""The rules' own descriptions, for `gpuwhy rules` and for the page of findings in the docs."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Mapping, Sequence, TextIO

from gpuwhy.render.text import Page

if TYPE_CHECKING:
    from gpuwhy.rules.rule import Rule

    Groups = Mapping[str, Sequence[Rule]]

_INTRODUCTION = """\
# Findings

Each finding in a report has one of these ids. `gpuwhy rules ID` prints the same text. This page is made from the
rules by `gpuwhy rules --format markdown > docs/findings.md`."""


def write_text(groups: Groups, stream: TextIO) -> None:
    page, rules = Page(stream, filtered=True), _all(groups)
    if len(rules) == 1:
        page.prose(f"{rules[0].id}: {rules[0].title}", style="bold")
        page.line()
        page.prose(_paragraphs(rules[0]))
        return
    width = max(len(rule.id) for rule in rules)
    for group, members in groups.items():
        page.line((group, "bold"))
        for rule in members:
            page.prose(rule.title, f"  {rule.id:<{width}}  ", lead_style="cyan")
    page.line()
    page.line("For one in full: gpuwhy rules ID")


def write_json(groups: Groups, stream: TextIO) -> None:
    rules = [
        {"id": rule.id, "group": group, "title": rule.title, "doc": _paragraphs(rule)}
        for group, members in groups.items()
        for rule in members
    ]
    stream.write(json.dumps({"schema": 1, "rules": rules}, indent=2) + "\n")


def write_markdown(groups: Groups, stream: TextIO) -> None:
    whole = len(_all(groups)) > 1
    blocks = [_INTRODUCTION, _contents(groups)] if whole else []
    for group, members in groups.items():
        blocks += [f"## {group}"] if whole else []
        blocks += [f"### {rule.id}\n\n**{rule.title}.**\n\n{rule.doc.strip()}" for rule in members]
    stream.write("\n\n".join(blocks) + "\n")


def write_html(groups: Groups, stream: TextIO) -> None:
    from gpuwhy.render.html import page

    stream.write(page("catalogue.html", groups=groups, whole=len(_all(groups)) > 1, paragraphs=_paragraphs))


def _contents(groups: Groups) -> str:
    rows = [f"| {group} | {', '.join(f'[{r.id}](#{r.id})' for r in members)} |" for group, members in groups.items()]
    return "\n".join(["| Group | Ids |", "| --- | --- |", *rows])


def _paragraphs(rule: Rule) -> str:
    """The description with each paragraph on one line, however its source is wrapped."""
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in rule.doc.strip().split("\n\n"))


def _all(groups: Groups) -> list[Rule]:
    return [rule for members in groups.values() for rule in members]
