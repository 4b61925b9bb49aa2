"""Records a block of this very process, for the Python API. A sidecar process monitors it, as `gpuwhy run` would."""

from __future__ import annotations

import contextlib
import importlib
import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwhy.collect import notebook
from gpuwhy.probe import bootstrap, names, tracebacks
from gpuwhy.record.writer import Writer
from gpuwhy.runner.command import probe_variables
from gpuwhy.runner.unwrap import restore_originals

if TYPE_CHECKING:
    from gpuwhy.report import Report

PATIENCE = 10.0
INTERRUPTED = "It was interrupted. The report covers what ran until then."


def already_watched() -> bool:
    """Whether it is under `gpuwhy run`, inside another watched block, or a worker of a watched script."""
    folder = os.environ.get(names.RECORD_VARIABLE)
    return bool(folder) and not os.path.exists(os.path.join(folder or "", names.ENDED_MARK))


class InProcessRun:
    """The recording of a block. It begins when this is made."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._environ, self._pid = writer, dict(os.environ), os.getpid()
        self._modules = len(sys.modules)
        self._sidecar = _start_sidecar(writer, self._environ)
        self._variables = probe_variables(self._environ, writer.folder, None)
        try:
            os.environ.update(self._variables)  # for the processes that the job starts
            importlib.import_module("gpuwhy.probe.session")  # where an interruption is likeliest, and harmless
            self._stop_probe = bootstrap.start()
        except BaseException:
            self._restore_variables()
            self._stop_sidecar()
            raise

    def end(self, error: BaseException | None, lives_on: bool) -> Report | None:
        """Stop, and return the report. None in a forked child, which runs on through the same code."""
        if os.getpid() != self._pid:
            return None
        try:
            self._stop_probe(error)
        finally:
            self._restore_variables()
            self._stop_sidecar()
        if lives_on:
            self._clear_up()
        tracebacks.strip_wrapper_frames(error.__traceback__ if error else None)
        return self._conclude([INTERRUPTED] if isinstance(error, KeyboardInterrupt) else [])

    def _clear_up(self) -> None:
        with contextlib.suppress(OSError):
            (self._writer.folder / names.ENDED_MARK).touch()
        if len(sys.modules) != self._modules or "torch._dynamo" in sys.modules:
            restore_originals()

    def _restore_variables(self) -> None:
        for name, ours in self._variables.items():
            now, before = os.environ.get(name), self._environ.get(name)
            if now != ours and now is not None:  # the job has added to PYTHONPATH
                os.environ[name] = os.pathsep.join(
                    part for part in now.split(os.pathsep) if part != ours.split(os.pathsep)[0]
                )
            elif before is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = before

    def _stop_sidecar(self) -> None:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._sidecar.communicate(b"done", PATIENCE)
        finally:
            self._sidecar.kill()
            self._sidecar.wait()

    def _conclude(self, notes: list[str]) -> Report:
        from gpuwhy.runner.finalize import conclude

        with notebook.cells_by_name() as cells:
            if cells:
                self._writer.add("cells", names=cells)
            return conclude(self._writer, self._environ, notes).report


def _start_sidecar(writer: Writer, environ: dict[str, str]) -> subprocess.Popen[bytes]:
    path = [*filter(None, sys.path[1:]), Path(__file__).parents[2]]
    return subprocess.Popen(
        [sys.executable, "-m", "gpuwhy.runner.sidecar", str(writer.folder), str(os.getpid())],
        env={**environ, "PYTHONPATH": os.pathsep.join(map(str, path))},
        cwd=writer.folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        # Ctrl-C, and a Stop button that signals the group, are for the job alone.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
