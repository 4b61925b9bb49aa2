"""`with gpuwhy.observe()`, which `%%gpuwhy` and `import gpuwhy.auto` use too."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from types import TracebackType
from typing import Iterator

from gpuwhy.api.shown import Shown
from gpuwhy.collect import holders, notebook
from gpuwhy.errors import GpuwhyError
from gpuwhy.record.writer import open_record
from gpuwhy.render.streams import drop_unwritten, say
from gpuwhy.report import Report
from gpuwhy.runner.in_process import InProcessRun, already_watched

_NESTED = "This block is part of a job that gpuwhy watches already, and is covered by that report."


class Observation:
    """A fault in gpuwhy never stops the block, and never hides its error."""

    def __init__(self, show: bool = True, record: str | None = None) -> None:
        self._show, self._record = show, record
        self._watch: InProcessRun | None = None
        self._report: Shown | None = None
        self._depth = 0

    @property
    def report(self) -> Report:
        if self._report is None or self._depth:
            raise GpuwhyError("the report is ready only when the `with gpuwhy.observe()` block has ended")
        return self._report

    def __enter__(self) -> Observation:
        self._depth += 1
        if self._depth == 1 and already_watched():
            self._report = _unjudged(_NESTED)
        elif self._depth == 1:
            with self._guard("gpuwhy could not start, so this ran unwatched"):
                self._begin()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._depth -= 1
        if not self._depth:
            self.end(error)

    def _begin(self) -> None:
        writer, trouble = open_record(self._record, [sys.executable, *sys.argv], os.environ)
        if trouble or "SLURM_JOB_ID" in os.environ:
            say(trouble or f"recording to {writer and writer.folder}")
        self._report = _unjudged(trouble or "This is a forked process: the report is made in its parent.")
        self._watch = InProcessRun(writer) if writer else None

    def end(self, error: BaseException | None, lives_on: bool = True) -> None:
        watch, self._watch = self._watch, None
        with self._guard("The report could not be made"):
            report = watch.end(error, lives_on) if watch else None
            if report:
                self._report = Shown.of(_in_notebook(report, error) if notebook.shell() else report)
            if report and self._report and self._show and sys.stderr:
                if not notebook.shell():
                    print(file=sys.stderr)
                self._report.show(sys.stderr)

    @contextlib.contextmanager
    def _guard(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as fault:
            self._report = _unjudged(f"{consequence} ({fault!r}).")
            say(self._report.verdict)
        finally:
            drop_unwritten(sys.stderr)


def _unjudged(verdict: str) -> Shown:
    return Shown("unknown", verdict, metrics={"steps": 0})


def _in_notebook(report: Report, error: BaseException | None) -> Report:
    from gpuwhy.reports.check.holdings import after_running_out, ran_out

    if not ran_out(report):
        return report
    # A block ends before IPython sees its error, so the saved traceback is an earlier one. A whole script ends after.
    earlier = error is None or getattr(sys, "last_value", None) is not error
    return after_running_out(report, holders.survey(notebook.variables()) if earlier else None, error is not None)


def watch_this_script() -> None:
    """Spyder and notebooks run a script in a kernel that lives on. There it ends with its cell, and may run again."""
    shell, earlier = notebook.shell(), id(getattr(sys, "last_value", None))
    observation = Observation().__enter__()

    def printed_error() -> BaseException | None:
        error = getattr(sys, "last_value", None)
        return error if isinstance(error, BaseException) and id(error) != earlier else None

    def after_cell(result: object = None) -> None:
        shell.events.unregister("post_run_cell", after_cell)
        sys.modules.pop("gpuwhy.auto", None)
        observation.end(printed_error())

    if shell:
        shell.events.register("post_run_cell", after_cell)
    else:
        atexit.register(lambda: observation.end(printed_error(), lives_on=False))
