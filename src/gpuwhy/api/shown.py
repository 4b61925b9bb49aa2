"""A report that knows how to show itself: as HTML in a notebook, and as text elsewhere."""

from __future__ import annotations

import io
import re
from dataclasses import fields
from typing import TextIO

from gpuwhy import render
from gpuwhy.collect import notebook
from gpuwhy.render import gate
from gpuwhy.report import Report


class Shown(Report):
    _shown_in: int | None = None  # the cell; 0 outside IPython

    @classmethod
    def of(cls, report: Report) -> Shown:
        report = gate.passed(report)
        return cls(**{field.name: getattr(report, field.name) for field in fields(report)})

    def show(self, stream: TextIO) -> None:
        if notebook.shell():
            self._display()
        else:
            render.write(self, stream)
        object.__setattr__(self, "_shown_in", notebook.current_cell() or 0)

    def __str__(self) -> str:
        stream = io.StringIO()
        render.write(self, stream)
        return re.sub(r"\x1b\[[\d;]*m", "", stream.getvalue()).rstrip("\n")  # a kernel sets FORCE_COLOR

    def __repr__(self) -> str:
        return f"<gpuwhy report: {self.status}>" if self._shown_in == 0 else str(self)

    def _repr_html_(self) -> str:
        from gpuwhy.render.html import fragment

        return fragment(self)

    def _ipython_display_(self) -> None:
        """As the last value of the cell that has just shown it, it is not shown again."""
        if self._shown_in != notebook.current_cell():
            self._display()

    def _display(self) -> None:
        notebook.shell().display_pub.publish({"text/plain": str(self), "text/html": self._repr_html_()})
