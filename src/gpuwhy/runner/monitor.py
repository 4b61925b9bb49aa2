"""A thread beside the job that records what only an outsider can see: the machine, its load and the launcher."""

from __future__ import annotations

import contextlib
import importlib
import os
import threading
import time
from typing import Any, Mapping

import psutil

from gpuwhy.collect import accelerate, load
from gpuwhy.collect.launch import shell_settings
from gpuwhy.collect.machine import MachineSurvey
from gpuwhy.probe import names
from gpuwhy.record.frozen import freeze
from gpuwhy.record.writer import Writer
from gpuwhy.runner import process_tree
from gpuwhy.runner.early_warnings import EarlyWarnings
from gpuwhy.runner.hangs import Hangs

SHORTEST = 0.3  # seconds between readings, which grow with the run so that the record stays small
GROWTH = 0.01
LONGEST_UNREAD = 5.0  # NVML's buffer holds little more
STOP_POLL = 0.02
PATIENCE = 5.0  # for a driver that does not answer
LAUNCHER_SEARCH = 120.0


class Monitor:
    def __init__(
        self, writer: Writer, pid: int, environ: Mapping[str, str], stops: bool = False, patience: float | None = None
    ) -> None:
        self._hangs = Hangs(writer, pid, patience)
        self._writer, self._pid, self._environ = writer, pid, environ
        self._done = threading.Event()
        self._reader = threading.Thread(target=self._run, daemon=True)
        self._stopper = threading.Thread(target=self._await_stop, daemon=True) if stops else None
        self._survey: MachineSurvey | None = None
        self._began = time.time()
        self._asked: set[int] = set()
        self._named: set[int] = set()
        self._pids: list[int] = []
        self._left: set[psutil.Process] = set()
        self.stopped = False

    def start(self) -> None:
        try:
            for thread in filter(None, (self._stopper, self._reader)):
                thread.start()
        except RuntimeError as error:  # a limit on processes counts threads too
            self._fault(error)

    def finish(self) -> None:
        self._done.set()
        if self._reader.is_alive():
            self._reader.join(PATIENCE)
        survey, self._survey = self._survey, None
        if survey:  # one that hangs in the driver would outlive gpuwhy
            survey.stop()
        if self._stopper and self._stopper.is_alive():
            self._stopper.join()

    def _run(self) -> None:
        try:
            kills = load.kills_for_ram()
            self._find_launcher(load.family(self._pid))
            self._describe()
            self._follow(load.GpuLoad(), EarlyWarnings(self._writer, self._environ))
            after = load.kills_for_ram()
            self._writer.add("ram", limit=load.ram_limit(), kills=None if None in (kills, after) else after != kills)
        except Exception as error:
            self._fault(error)

    def _fault(self, error: Exception) -> None:
        self._writer.add("fault", part="monitor", error=repr(error)[:200])

    def _describe(self) -> None:
        self._writer.add("shell", variables=freeze(shell_settings(self._environ)))
        for _ in range(2):  # a signal meant for the job, such as Ctrl-C, also ends the process that asks
            self._survey = survey = MachineSurvey(self._environ, start_cuda=False)
            machine = survey.result()
            if self._survey is None:  # `finish` has ended it, which says nothing of the machine
                return
            if not survey.died:
                break
        self._writer.add("machine", machine=freeze(machine))

    def _follow(self, gpus: load.GpuLoad, warnings: EarlyWarnings) -> None:
        self._read(gpus.read())
        for module in ("runner.finalize", "render.text"):  # spares the wait when the job has ended
            importlib.import_module(f"gpuwhy.{module}")

        readings: list[list[dict[str, Any]]] = []
        written = time.time()
        while True:
            interval = max(SHORTEST, (time.time() - self._began) * GROWTH)
            done = self._done.wait(min(interval, LONGEST_UNREAD))
            readings.append(gpus.read())
            if done or time.time() - written >= interval:
                self._read([load.merged(gpu) for gpu in zip(*readings)])
                readings, written = [], time.time()
            if done:
                self._hangs.finish()
                return
            self._hangs.review()
            warnings.review()

    def _read(self, gpus: list[dict[str, Any]]) -> None:
        processes = load.family(self._pid)
        cpu, ram = load.usage(processes)
        pids = sorted(process.pid for process in processes)
        new, self._pids = [pid for pid in pids if pid not in self._pids], pids
        self._writer.add("load", time=time.time(), idle=load.idle_seconds(), cpu=cpu, ram=ram, pids=new, cards=gpus)
        for pid in {pid for gpu in gpus for pid in gpu["processes"]} - {*pids, *self._named}:
            self._named.add(pid)
            self._writer.add("process", pid=pid, **load.owner(pid))
        if time.time() - self._began < LAUNCHER_SEARCH:
            self._find_launcher(processes)

    def _find_launcher(self, processes: list[psutil.Process]) -> None:
        """Record the settings of an `accelerate launch`, which may be the command itself or somewhere in a script."""
        for process in processes:
            with contextlib.suppress(psutil.Error, OSError):
                if process.pid not in self._asked and any("accelerate" in word for word in process.cmdline()):
                    launcher = accelerate.from_command(process.cmdline(), process.environ(), process.cwd())
                    if launcher:
                        self._asked.add(process.pid)
                        self._writer.add("accelerate", pid=process.pid, facts=freeze(launcher))

    def _await_stop(self) -> None:
        """A process that has done its `--steps` leaves a mark, and goes on to exit once the mark is removed."""
        while not self._done.wait(STOP_POLL) and not self._release():
            pass
        deadline = time.time() + process_tree.GRACE
        while self.stopped and time.time() < deadline and any(map(process_tree.is_alive, self._left)):
            self._release()
            time.sleep(STOP_POLL)
        process_tree.end(self._left)

    def _release(self) -> bool:
        with contextlib.suppress(OSError):
            for mark in self._writer.folder.glob(f"*{names.STOP_MARK}"):
                self.stopped = True
                self._left.update(load.family(self._pid))
                process_tree.end_scripts_above(int(mark.stem), self._left)
                os.unlink(mark)
        return self.stopped
