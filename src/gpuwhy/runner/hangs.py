"""Notices that the job hangs, records it, and says so while it does.

The probe notes where a process stands. Whether anything else in the job still works can only be seen from outside.
"""

from __future__ import annotations

import collections
import contextlib
import time
from typing import Dict, Tuple

import psutil

from gpuwhy.collect import load
from gpuwhy.probe.journal import HOST
from gpuwhy.record import events
from gpuwhy.record.reader import pauses_in
from gpuwhy.record.writer import Writer
from gpuwhy.render.streams import say

WORKING = 0.05  # of a core
TRANSFERRING = 50_000  # bytes a second
GROWTH = 1.2  # a hang is recorded again once it has lasted so much longer
MOST_RANKS = 16  # whose stacks are recorded

Usage = Dict[int, Tuple[float, int]]  # of each process: CPU seconds, and bytes read and written


class Hangs:
    def __init__(self, writer: Writer, pid: int, patience: float | None) -> None:
        self._writer, self._pid, self._patience = writer, pid, patience
        self._readings: collections.deque[tuple[float, Usage]] = collections.deque()
        self._hung: events.Waiting | None = None  # the first of the processes that wait, as last recorded
        if patience:
            writer.add("patience", seconds=patience)

    def review(self) -> None:
        pauses = list(pauses_in(self._writer.folder, HOST))
        if not pauses and not self._hung:
            self._readings.clear()
            return
        from gpuwhy.analyse import waits

        patience, usage = self._patience or waits.PATIENCE, _usage(self._pid)
        self._readings.append((time.monotonic(), usage))
        while len(self._readings) > 2 and time.monotonic() - self._readings[1][0] >= patience:
            self._readings.popleft()
        waiting = waits.overdue([pause for pause in pauses if pause.pid in usage], patience)
        hung = self._hung
        if hung and not any(pause.pid == hung.pid and pause.seconds >= hung.seconds for pause in waiting):
            self._went_on(pauses, gone=hung.pid not in usage)
        elif waiting and (hung or self._is_quiet(pauses, patience)):
            self._record(waiting)

    def finish(self) -> None:
        pauses = list(pauses_in(self._writer.folder, HOST))
        if self._hung and self._has_stepped(pauses):
            self._went_on(pauses, gone=True)
        for pause in pauses[:MOST_RANKS]:
            self._writer.add(**events.stored(pause))

    def _is_quiet(self, pauses: list[events.Pause], patience: float) -> bool:
        """Whether no process of the job has worked for `patience` seconds. Spinning for the GPU is no work."""
        (began, before), (now, after) = self._readings[0], self._readings[-1]
        spinning, seconds = {pause.pid for pause in pauses if pause.gpu}, now - began
        return seconds >= patience and all(
            cpu - before.get(pid, (0, 0))[0] < WORKING * seconds
            and moved - before.get(pid, (0, 0))[1] < TRANSFERRING * seconds
            for pid, (cpu, moved) in after.items()
            if pid not in spinning
        )

    def _record(self, waiting: list[events.Waiting]) -> None:
        from gpuwhy.analyse.waits import hang_in
        from gpuwhy.rules.job_hung import finding_of

        earlier = self._hung
        if earlier and waiting[0].seconds < GROWTH * earlier.seconds:
            return
        self._hung, event = waiting[0], events.Hang(time.time(), waiting[:MOST_RANKS])
        self._writer.add(**events.stored(event))
        if not earlier:
            finding = finding_of(hang_in(event))
            place = f" It stands at {finding.location}." if finding.location else ""
            say(f"{finding.summary}{place} `gpuwhy show` says more. [{finding.id}]")

    def _has_stepped(self, pauses: list[events.Pause]) -> bool:
        """Whether the process that hung has taken a step, at which the probe removes its pause file."""
        hung = self._hung
        return not any(hung and (pause.pid, pause.since) == (hung.pid, hung.since) for pause in pauses)

    def _went_on(self, pauses: list[events.Pause], gone: bool) -> None:
        stepped = self._has_stepped(pauses)
        self._writer.add("went-on", time=time.time(), stepped=stepped, gone=gone)
        self._hung = None
        if stepped:
            say("the job takes steps again.")


def _usage(pid: int) -> Usage:
    found = {}
    for process in load.family(pid):
        with contextlib.suppress(psutil.Error, OSError):
            found[process.pid] = sum(process.cpu_times()[:4]), _transferred(process)
    return found


def _transferred(process: psutil.Process) -> int:
    try:
        counts = process.io_counters()
    except (psutil.Error, OSError, AttributeError, ValueError, RuntimeError):  # macOS and some sandboxes have none
        return 0
    return int(getattr(counts, "read_chars", counts.read_bytes) + getattr(counts, "write_chars", counts.write_bytes))
