"""A patch that shows no secret and still applies: its context ends before a line that holds one."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple, Sequence

from gpuwhy.probe.secrets import MARK, Secrets

NO_CONTEXT = (
    "A line beside the change holds a secret, so the patch has no context. Apply it to the unedited file, with "
    "`git apply --unidiff-zero` or `patch -p1`."
)
MASKED = (
    f"The patch changes a line that holds a secret, shown as {MARK}, so it cannot be applied from here. "
    "`gpuwhy tune --apply` writes it with your value in place; or make the change by hand."
)
_HEAD = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


class Row(NamedTuple):
    text: str
    shown: str
    old: int  # the lines before it, in the file as it was
    new: int

    @property
    def is_change(self) -> bool:
        return self.text[0] in "+-"


def without_secrets(patch: str, secrets: Secrets) -> tuple[str, str]:
    """Return the patch, and what its reader must be told."""
    rows = re.findall(r"[^\n]*\n?(?:\\[^\n]*\n?)?", patch)[:-1]  # a remark that a line has no end stays with it
    parts, remarks, position, file = [], {""}, 0, ""
    while position < len(rows):
        head = _HEAD.match(rows[position])
        if head:
            hunk = _read(head, rows, position + 1, file, secrets)
            text, remark = _written(rows[position], hunk)
            parts.append(text)
            remarks.add(remark)
            position += len(hunk)
        else:
            file = rows[position].strip() if rows[position].startswith("+++") else file
            parts.append(rows[position][0] + secrets.in_code(rows[position][1:]))
        position += 1
    return "".join(parts), next(remark for remark in (MASKED, NO_CONTEXT, "") if remark in remarks)


def _read(head: re.Match[str], rows: Sequence[str], start: int, file: str, secrets: Secrets) -> list[Row]:
    """A hunk may begin inside a statement or a string, so its rows are also judged one by one."""
    sizes = int(head[2] or 1), int(head[4] or 1)
    first = int(head[1]) - bool(sizes[0]), int(head[3]) - bool(sizes[1])
    (old, new), hunk = first, []
    for text in (rows[position] for position in range(start, len(rows))):
        if old - first[0] >= sizes[0] and new - first[1] >= sizes[1]:
            break
        hunk.append(Row(text, "", old, new))
        old, new = old + (text[0] != "+"), new + (text[0] != "-")
    lines = [row.text[1:].partition("\n") for row in hunk]
    together = secrets.in_code("\n".join(line for line, _, _ in lines), file).split("\n")
    return [
        row._replace(shown=row.text[0] + secrets.in_code(shown, file) + end + remark)
        for row, shown, (_, end, remark) in zip(hunk, together, lines)
    ]


def _written(head: str, hunk: list[Row]) -> tuple[str, str]:
    if all(row.shown == row.text for row in hunk):
        return head + "".join(row.text for row in hunk), ""
    if any(row.is_change and row.shown != row.text for row in hunk):
        return head + "".join(row.shown for row in hunk), MASKED
    context = int(all(row.shown == row.text for part in _parts(hunk, 1) for row in part))
    return "".join(_hunk(part) for part in _parts(hunk, context)), "" if context else NO_CONTEXT


def _parts(hunk: list[Row], context: int) -> Iterator[list[Row]]:
    """Both sides of a change keep as many lines, since `patch` takes fewer for the file's beginning or end."""
    part: list[Row] = []
    for number, row in enumerate(hunk):
        if any(near.is_change for near in hunk[max(0, number - context) : number + context + 1]):
            part.append(row)
        elif part:
            yield part
            part = []
    yield from filter(None, [part])


def _hunk(rows: list[Row]) -> str:
    old, new = (sum(row.text[0] != other for row in rows) for other in "+-")
    head = f"@@ -{rows[0].old + bool(old)},{old} +{rows[0].new + bool(new)},{new} @@\n"
    return head + "".join(row.text for row in rows)
