"""A thread that wakes at random moments and knows how much time each waking stands for."""

from __future__ import annotations

import _thread
import os
import random
import threading
import time
from typing import Callable

from .. import system
from ..frames import frame_of
from ..journal import clock

# The callback gets the seconds that this tick stands for, and how late it is. It returns the next interval.
Tick = Callable[[float, float], float]
LATE = 0.001  # a tick that waited longer for the GIL meets the job at the end of a long call
GRACE = 1.0  # seconds for which a ticker that is led waits to be nudged
THREADS: set[int] = set()  # of the tickers that run


class Ticker:
    """Time is cut into slots with one tick at a random place in each, so that no rhythm of the job's can hide.

    The schedule does not depend on the job. A tick that had to wait for the GIL also stands for all the ticks that
    fell due meanwhile, since the job was in one call all that time.

    When such a call ends, only one thread is sure to get the GIL before the job goes on. So while a ticker is `led`,
    it does not queue for the GIL, and the one that leads nudges it.
    """

    def __init__(
        self, tick: Tick, interval: float, on_error: Callable[[Exception], None], led: Callable[[], bool] = bool
    ) -> None:
        self._led, self._due = led, 0.0
        self.on_late: Callable[[], object] = bool  # called first of all, since the job soon takes the GIL back
        self._tick, self._interval, self._on_error = tick, interval, on_error
        self._random = random.Random(os.urandom(8))  # the global generator is the job's
        self._alarm = threading.Lock()
        self._running = threading.Lock()
        self._stopping = False
        self._slot = 0.0
        self._thread: int | None = None

    @property
    def running(self) -> bool:
        return self._running.locked()

    def start(self) -> None:
        """The thread is unknown to `threading`, so a job that counts or joins its threads never meets it."""
        if self._running.acquire(blocking=False):
            self._stopping = False
            self._alarm.acquire(blocking=False)
            try:
                self._thread = _thread.start_new_thread(self._run, ())
            except RuntimeError as error:
                self._running.release()
                self._on_error(error)

    def wake(self) -> None:
        if self._alarm.locked():
            try:  # noqa: SIM105
                self._alarm.release()
            except RuntimeError:
                pass

    def nudge(self) -> None:
        if clock() >= self._due:
            self.wake()

    def leave(self) -> None:
        """Have the thread end, without waiting for it. A tick may call this."""
        self._stopping = True
        self.wake()

    def stop(self) -> None:
        self.leave()
        if self._running.acquire(timeout=2):
            self._running.release()
            thread, self._thread, deadline = self._thread, None, clock() + 2
            while thread and _is_ticking(thread) and clock() < deadline:  # it lets go of the lock just before it ends
                time.sleep(0.0001)

    def _run(self) -> None:
        THREADS.add(_thread.get_ident())
        try:
            system.wake_promptly()
            self._slot = clock()
            due = self._next_due()
            while True:
                self._due, led = due, self._led()
                woken = self._alarm.acquire(timeout=max(0.0, due - clock()) + GRACE * led) and not led
                now = clock()
                if now - due > LATE:
                    self.on_late()
                if self._stopping:
                    return
                if led and now < due:
                    continue
                late, ticks = max(0.0, now - due), 0
                if woken:
                    self._slot = now
                else:
                    ticks = 1 + max(0, int((now - self._slot) / self._interval))
                    self._slot += (ticks - 1) * self._interval
                    due = self._next_due()
                    if due <= now:
                        ticks, due = ticks + 1, self._next_due()
                interval = self._tick(ticks * self._interval, late)
                if woken or interval != self._interval:
                    self._slot = clock() if woken or interval < self._interval else self._slot - self._interval
                    self._interval = interval
                    due = self._next_due()
        except Exception as error:
            self._on_error(error)
        finally:
            THREADS.discard(_thread.get_ident())
            self._running.release()

    def _next_due(self) -> float:
        due = self._slot + self._random.random() * self._interval
        self._slot += self._interval
        return due


def _is_ticking(thread: int) -> bool:
    """The number of a thread that has ended may by now be that of one of the job's."""
    frame = frame_of(thread)
    return frame is not None and frame.f_code is Ticker._run.__code__
