"""Inside a loader's worker: how long a batch takes, and on which lines."""

from __future__ import annotations

import contextlib
import multiprocessing.util
import os
import sys
import threading
import time
from typing import Any

from .. import names, system
from ..frames import frame_of
from ..journal import HOST, append, clock, encode
from ..stacks import Key, Stacks
from ..tracebacks import drop_wrapper_frame, hide_frames
from .ticker import Ticker

INTERVAL = 0.008
SWITCH_INTERVAL = 0.0005
MOST_BYTES = 4 << 20  # for all workers together; later ones go unwatched
THINNING = 60.0  # in the run's nth interval of so many seconds, one in n of the shorter-lived worker pools reports
MOST_SITES = 12
WATCHED_FOR = 300.0
STUCK = 1.0  # seconds on one line, from which that is recorded; twice as many each time


class Worker:
    """All workers append to one file, in lines that each stand alone."""

    def __init__(self, torch: Any, folder: str) -> None:
        self._torch = torch
        self._path = os.path.join(folder, f"workers-{HOST}.jsonl")
        self._start_mark = os.path.join(folder, names.PYTHON_MARK)
        self._end_mark, self._checked = os.path.join(folder, names.ENDED_MARK), clock()
        self._described: dict[int, dict[str, Any]] = {}
        self._stacks = Stacks(self._keep)
        self._thread, self._cpu_clock = threading.get_ident(), system.thread_clock()
        self._ticker = Ticker(self._tick, INTERVAL, lambda error: None)
        self._fetching = False
        self._sites: dict[Key, list[float]] = {}
        self._unfinished: dict[Key, list[float]] = {}  # the samples of the batch that is being made
        self._place: tuple[Key, float] | None = None  # in that batch, and since when
        self._stuck: tuple[Key, int] = (), 0  # as last recorded, and after how many batches
        self._patience, self._made = STUCK, 0
        self._totals = [0.0] * 5  # batches, seconds, the thread's CPU, the process's CPU, queued for a core
        self._first: tuple[list[float], dict[Key, list[float]]] | None = None
        self._has_written = self._thinned = False
        self._began = self._written = clock()
        self._cpu = self._cpu_clock()

    def start(self) -> bool:
        if os.path.exists(self._path) and os.path.getsize(self._path) > MOST_BYTES:
            return False
        with contextlib.suppress(OSError):
            age, worker = time.time() - os.path.getmtime(self._start_mark), self._torch.utils.data.get_worker_info()
            pool = worker.seed - worker.id  # the same in all workers of a pool
            self._thinned = bool(pool % (1 + int(max(0, age) / THINNING)))
        sys.setswitchinterval(min(sys.getswitchinterval(), SWITCH_INTERVAL))
        self._ticker.start()
        multiprocessing.util.Finalize(None, self._finish, exitpriority=0)  # a forked worker runs no atexit hook
        return True

    def time(self, fetcher: Any) -> None:
        original = fetcher.fetch

        def fetch(*args: Any) -> Any:
            before = _readings()
            self._fetching = True
            try:
                batch = original(*args)
            except BaseException as error:
                drop_wrapper_frame(error)
                raise
            finally:
                self._fetching, self._place = False, None
                samples, self._unfinished = self._unfinished, {}
            self._made += 1
            for key, times in list(samples.items()):
                self._sites[key] = [before + more for before, more in zip(self._sites.get(key, (0.0, 0.0)), times)]
            spent = [1, *(after - then for after, then in zip(_readings(), before))]
            if self._first is None:  # it may open files or build an index once, which is part of starting
                self._first = spent, self._sites
                self._sites = {}
                return batch
            self._totals = [total + more for total, more in zip(self._totals, spent)]
            return batch

        fetcher.fetch = hide_frames(fetch)

    def _keep(self, event: str, id: int, **fields: Any) -> None:
        self._described[id] = fields

    def _tick(self, seconds: float, late: float) -> float:
        cpu, self._cpu = self._cpu, self._cpu_clock()
        key, now = self._stacks.key(frame_of(self._thread)) if self._fetching else (), clock()
        if key:
            times = self._unfinished.setdefault(key, [0.0, 0.0])
            times[0] += seconds
            times[1] += self._cpu - cpu
        self._check_stuck(key, now)
        if now - self._checked > 0.5:  # a persistent worker outlives a watched block
            self._checked = now
            if os.path.exists(self._end_mark):
                self._ticker.leave()
        if now - self._written > max(0.5, (now - self._began) / 2):
            self._write()
        return INTERVAL if now - self._began < WATCHED_FOR else 100 * INTERVAL

    def _check_stuck(self, key: Key, now: float) -> None:
        """Record a line that it stands still on. Only a finished batch clears that, since Ctrl-C also moves it."""
        place = self._place = self._place if self._place and self._place[0] == key else (key, now)
        if key and key != self._stuck[0] and now - place[1] > self._patience:
            self._stuck, self._patience = (key, self._made), 2 * self._patience
        elif self._stuck[0] and self._made > self._stuck[1]:
            self._stuck = (), 0
        else:
            return
        with contextlib.suppress(OSError):
            append(self._path, encode({"event": "stuck", "pid": os.getpid(), "frames": self._frames(self._stuck[0])}))

    def _finish(self) -> None:
        self._ticker.stop()
        if self._first and not self._totals[0] and not self._has_written:
            self._totals, self._sites = self._first
        self._write()

    def _write(self) -> None:
        self._written = clock()
        if self._thinned and self._written - self._began < THINNING:
            return
        if not self._totals[0] or os.path.exists(self._end_mark):
            return
        (sites, self._sites), (totals, self._totals) = (self._sites, {}), (self._totals, [0.0] * 5)
        self._has_written = True
        top = sorted(sites.items(), key=lambda item: -item[1][0])[:MOST_SITES]
        try:
            opencv = sys.modules.get("cv2")
            event = {
                "event": "worker",
                "pid": os.getpid(),
                **dict(zip(("batches", "seconds", "thread", "process", "queued"), (round(t, 6) for t in totals))),
                "cpus": system.allowed_cpus(),
                "threads": max(self._torch.get_num_threads(), opencv.getNumThreads() if opencv else 1),
                "sampled": round(sum(times[0] for times in sites.values()), 5),
                "sites": [[self._frames(key), round(seconds, 5), round(cpu, 5)] for key, (seconds, cpu) in top],
            }
            append(self._path, encode(event))
        except Exception:  # the main process reports a full disk, and no worker may fail for gpuwhy's sake
            return

    def _frames(self, key: Key) -> list[dict[str, Any]]:
        """Innermost first, up to the fetcher. Beyond it lies the stack that the worker was forked from."""
        frames = []
        for number in self._described[self._stacks.number(key)]["frames"]:
            frame = self._described[number]
            if frame["module"] == "torch.utils.data._utils.worker":
                break
            if frame["line"]:
                frames.append(frame)
        return frames


def _readings() -> tuple[float, ...]:
    return clock(), time.thread_time(), time.process_time(), system.queued_seconds() or 0.0
