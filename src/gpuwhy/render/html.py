"""The report as HTML: a page that needs no other file, or a fragment of it for a notebook."""

from __future__ import annotations

import base64
import functools
import hashlib
import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Iterator, Sequence, TextIO

import jinja2
from markupsafe import Markup, escape

from gpuwhy import units
from gpuwhy.render import charts, excerpts, gate, gpu_time, plain
from gpuwhy.version import __version__

if TYPE_CHECKING:
    from gpuwhy.report import Picture, Report


def write(report: Report, stream: TextIO) -> None:
    stream.write(page("page.html", **_view(report)))


def fragment(report: Report) -> str:
    """It has no script, and takes its colours from the notebook around it."""
    return _render("fragment.html", standalone=False, **_view(report))


def page(template: str, **values: Any) -> str:
    """It is pure ASCII, so that no stream's encoding can damage it."""
    script = _templates().get_template("copy.js").render()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    text = _render(template, standalone=True, script=Markup(script), digest=Markup(digest), **values)
    return text.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _view(report: Report) -> dict[str, Any]:
    picture, unknown = _picture(report)
    report = replace(report, unknown=(*report.unknown, *unknown))
    report, picture = gate.passed(report, picture), picture and gate.passed_picture(report, picture)
    return {
        "report": report,
        "unknown": report.unknown,
        "command": picture and " ".join(picture.command),
        "when": picture and units.moment(picture.started),
        "figures": charts.figures(report.metrics),
        "timeline": picture and charts.timeline(picture.timeline),
        "plots": charts.plots(picture) if picture else (),
        "listings": excerpts.listings(report, picture, picture.lines if picture else report.lines),
        "gpu_listings": excerpts.gpu_listings(report, picture),
        "gpu_time": gpu_time.tables(report),
        "idle": report.metrics.get("gpu_busy") is not None,
        "ranks": charts.ranks(report.ranks),
    }


def _picture(report: Report) -> tuple[Picture | None, Sequence[str]]:
    """A record that cannot be drawn still gets its verdict."""
    try:
        return report.picture() if report.picture else None, ()
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        return None, (f"The charts, which could not be drawn from this record ({error!r}).",)


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@functools.lru_cache(maxsize=None)
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(os.path.join(os.path.dirname(__file__), "templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(prose=_prose, patch=_patch, percent=_percent)
    templates.globals.update(version=__version__, plain=plain, charts=charts, units=units)
    return templates


def _shown(value: object) -> object:
    """Every value that a template prints comes through here, so that none holds a control character."""
    return value if isinstance(value, (Markup, int, float)) else plain.verbatim(str(value))


def _prose(text: str) -> Markup:
    escaped = str(escape(_shown(text)))
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escaped).replace("\n", "<br>"))


def _percent(share: float) -> str:
    return "<1%" if 0 < share <= 0.005 else f"{share:.0%}"


def _patch(patch: str) -> Iterator[tuple[str, Markup]]:
    """Each row with its sign. A carriage return survives only as a reference, and the patch needs it to apply."""
    for row, end in re.findall(r"([^\n]*?)(\r?\n|(?<=[^\n])\Z)", patch):
        yield row[:1], escape(plain.verbatim(row)) + Markup(end.replace("\r", "&#13;"))
