"""Takes the secrets out of a report, before any format, view or caller sees it."""

from __future__ import annotations

import re
from dataclasses import fields, is_dataclass, replace
from typing import Any, Iterator, Mapping, TypeVar

from gpuwhy.location import Location
from gpuwhy.probe.secrets import MARK, OWN_VALUE, Secrets
from gpuwhy.render import patches
from gpuwhy.report import Edit, Fix, Picture, Report, Source

Part = TypeVar("Part")

KEEP_YOURS = f"Keep your own value where this shows {MARK}."
_OURS = ("status", "id", "severity", "confidence", "kind", "state", "trouble", "patch")  # fields left as they are


def passed(report: Report, picture: Picture | None = None) -> Report:
    """What the `picture`'s source shows to be a secret is hidden in the rest too."""
    secrets = _secrets(report, picture)
    patch, remark = patches.without_secrets(report.patch, secrets)
    report = _filtered(report, secrets)
    return replace(report, patch=patch, notes=(*report.notes, *[remark] * (remark not in ("", *report.notes))))


def passed_picture(report: Report, picture: Picture) -> Picture:
    return _filtered(picture, _secrets(report, picture))


def _secrets(report: Report, picture: Picture | None) -> Secrets:
    files = ("\n".join(source.lines.values()) for source in (picture.sources if picture else ()))
    return Secrets.here([*_quoted_lines(report), *files])


def _quoted_lines(report: Report) -> Iterator[str]:
    places = [*(finding.location for finding in report.findings), *(line.location for line in report.lines)]
    places += [row.location for row in report.gpu_lines]
    yield from (place.code for place in places if place and place.code)
    yield from (edit.code for finding in report.findings if finding.fix for edit in finding.fix.edits)


def _filtered(part: Part, secrets: Secrets) -> Part:
    """Every field is filtered, so that one which is added later cannot be forgotten."""
    value: Any = part
    if isinstance(value, str):
        value = secrets.in_text(value)
    elif isinstance(value, (list, tuple)):
        value = (list if isinstance(value, list) else tuple)(_filtered(item, secrets) for item in value)
    elif isinstance(value, Mapping):
        value = _fields(value, str(value.get("file")), secrets)
    elif isinstance(value, Source):
        value = Source(secrets.in_text(value.file), _lines(value, secrets), value.trouble)
    elif is_dataclass(value) and not isinstance(value, type):
        place = value.location if isinstance(value, Edit) else value
        given = {field.name: getattr(value, field.name) for field in fields(value)}
        value = replace(value, **_fields(given, place.file if isinstance(place, Location) else "", secrets))
    filtered: Part = _explained(value) if isinstance(value, Fix) else value  # type: ignore[assignment]
    return filtered


def _fields(given: Mapping[str, Any], file: str, secrets: Secrets) -> dict[str, Any]:
    shown = {name: item if name in (*_OURS, "code") else _filtered(item, secrets) for name, item in given.items()}
    return {**shown, "code": secrets.in_code(given["code"], file)} if isinstance(given.get("code"), str) else shown


def _lines(source: Source, secrets: Secrets) -> dict[int, str]:
    """A whole file is read as one, since a statement or a string may begin above an excerpt."""
    if source.trouble:
        return {number: secrets.in_code(line, source.file) for number, line in source.lines.items()}
    return dict(zip(source.lines, secrets.in_code("\n".join(source.lines.values()), source.file).split("\n")))


def _explained(fix: Fix) -> Fix:
    """What the user must do before a command or an edit works."""
    copied = "\n".join((*fix.commands, fix.proof or "", *(edit.code for edit in fix.edits)))
    names = list(dict.fromkeys(re.findall(rf"(?:\$\{{(?:env:)?|%)({OWN_VALUE}\w+)", copied)))
    remarks = [f"First set the variable {name} to your own value, which gpuwhy does not repeat." for name in names]
    remarks += [KEEP_YOURS] * (MARK in copied)
    return replace(fix, text=" ".join(filter(None, [fix.text, *(one for one in remarks if one not in fix.text)])))
