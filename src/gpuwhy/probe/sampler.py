"""The central measurement: at random moments, is the GPU busy, and which line is the job's thread on?"""

from __future__ import annotations

import collections
import sys
import threading
import time
from types import FrameType
from typing import Any, Callable

from . import private
from .gpu import Gpu
from .journal import Journal, clock
from .pauses import Pauses
from .stacks import Key, Stacks, frame_of
from .steps import BACKWARD, FORWARD, LOADING, LONG_STEP, OUTSIDE, Steps
from .stretches import Site, Stretch, Stretches
from .ticker import Ticker

# Seconds between samples, until so many seconds have been sampled. Short steps go round often, and feel each sample.
LONG_STEPS = ((1.5, 0.005), (20.0, 0.02), (float("inf"), 0.05))
SHORT_STEPS = ((0.15, 0.005), (1.0, 0.025), (float("inf"), 0.15))
CLOSE = 0.0004  # during a held step
MOST_PENDING = 5000
FLUSH_EVERY = 0.25
LATE = 0.001
# A thread that runs plain Python gives up the GIL only after the switch interval, 5 ms by default, and by then it is
# on another line. Windows waits in whole milliseconds, and so do we when other threads compete for the GIL.
SWITCH_INTERVAL = 0.001 if sys.platform == "win32" else 0.0001
SHARED_SWITCH_INTERVAL = 0.001
SECOND_LOOK, SECOND_LOOKS = 0.0003, 10  # seconds after the first; times for each line
_PHASES = {"torch.nn.modules.module": FORWARD, "torch.autograd": BACKWARD, "torch.utils.data.dataloader": LOADING}


class Sampler:
    def __init__(
        self, torch: Any, journal: Journal, stacks: Stacks, steps: Steps, stretches: Stretches, gpu: Gpu
    ) -> None:
        self._torch, self._journal, self._stacks = torch, journal, stacks
        self._steps, self._stretches, self._gpu = steps, stretches, gpu
        self.spotter: Callable[[Key], None] | None = None  # takes over the samples during a held step
        self.idle_outside_loading = self.idle_in_model = self.sampled = 0.0
        self.blind_until = 0.0  # samples that fell due during the probe's own work are dropped
        self.on_coasting: Callable[[float], None] = lambda now: None
        self._pending: collections.deque[tuple[float, Stretch, Site, tuple[float, ...]]] = collections.deque()
        self._interval = LONG_STEPS[0][1]
        self._ticker = Ticker(self._tick, self._interval, self._fail)
        self._failed = False
        self._paused: tuple[float, Site] | None = None
        self._flushed = self._cpu = 0.0
        self._device: int | None = None
        self._second_looks: dict[tuple[int, int], int] = {}
        self._jobs_interval = self._our_interval = sys.getswitchinterval()
        self._thread_places: dict[int, tuple[int, int]] = {}
        self._pauses = Pauses(torch, journal, stacks, steps, stretches)
        self._awaited: tuple[Any, float] | None = None  # an event queued during a pause, and when

    def start(self) -> None:
        self._pauses.start()
        if self._failed or self._ticker.running:
            return
        if self._paused:
            (since, site), self._paused = self._paused, None
            seconds = clock() - since
            self._count(site, seconds, seconds if self._is_idle() else 0.0, 0.0, seconds)
        self._switch_every(SWITCH_INTERVAL if self._our_interval == self._jobs_interval else self._our_interval)
        self._journal.buffered, self._device, self._cpu = True, None, self._steps.cpu_clock()
        self._ticker.start()

    def stop(self) -> None:
        self._pauses.stop()
        self._ticker.stop()
        self._journal.buffered = False
        self._switch_every(self._jobs_interval)

    def pause(self) -> None:
        """No thread may run across a fork. The time until `start` is charged to the line that forked."""
        if self._ticker.running:
            self.stop()
            steps = self._steps
            stack = self._stacks.number(self._stacks.key(frame_of(steps.thread)))
            self._paused = clock(), (stack, steps.phase, steps.model)
            self._journal.flush()
        else:
            self._pauses.stop()

    def resume(self) -> None:
        self._pauses.start()
        if self._paused:
            self.start()

    def forget(self) -> None:
        self._pending.clear()
        self._pauses.forget()
        self._paused, self._ticker = None, Ticker(self._tick, self._interval, self._fail)

    def wake(self) -> None:
        self._ticker.wake()

    def _fail(self, error: Exception) -> None:
        self._failed, self._journal.buffered = True, False
        self._journal.fault("sampler", error)

    def _switch_every(self, seconds: float) -> None:
        """An interval that the job has set for itself is left alone."""
        if sys.getswitchinterval() == self._our_interval and seconds != self._our_interval:
            _set_switch_interval(min(seconds, self._jobs_interval))
            self._our_interval = sys.getswitchinterval()

    def _tick(self, seconds: float, late: float) -> float:
        steps, gpu = self._steps, self._gpu
        if gpu.device != self._device and gpu.usable:
            self._device = self._call_cuda(gpu.enter_thread)
        blind_until = self.blind_until
        idle, phase, model, key, last_event, now = self._glimpse()
        spotter = self.spotter
        if spotter:
            spotter(key)
            return CLOSE
        if seconds and key and now - late > blind_until:
            idle_seconds = seconds if idle else 0.0
            if steps.seconds > LONG_STEP and gpu.usable:
                if not idle:
                    steps.last_event = self._call_cuda(lambda: gpu.mark() if gpu.is_open() else last_event)
                elif late > LATE and last_event:
                    idle_seconds = self._idle_part(seconds, late, last_event, now)
            cpu, self._cpu = self._cpu, steps.cpu_clock()
            site = (self._stacks.number(key), phase, model)
            self._count(site, seconds, idle_seconds, idle_seconds if late > LATE else 0.0, max(0.0, self._cpu - cpu))
            if idle and phase in (OUTSIDE, FORWARD) and gpu.usable:
                self._look_again(key, late)
        if now - self._flushed > FLUSH_EVERY:
            self.commit()
            self._stretches.write()
            self._journal.flush()
            self._mind_other_threads()
            self._mind_stuck_gpu(idle, now)
            self._flushed = clock()
        if steps.coasting and phase == OUTSIDE:
            self.on_coasting(now)
        rates = SHORT_STEPS if steps.coasting or self._stretches.mean_step < LONG_STEP else LONG_STEPS
        self._interval = next(interval for until, interval in rates if self.sampled < until)
        return self._interval

    def _glimpse(self) -> tuple[bool, str, int, Key, Any, float]:
        """All of one moment: the job's thread must not get the GIL back meanwhile."""
        steps, ours = self._steps, sys.getswitchinterval() == self._our_interval
        if ours:
            _set_switch_interval(self._jobs_interval)
        idle = self._is_idle()  # first, since the GPU runs on while the frames are read
        frame = frame_of(steps.thread)
        phase = steps.phase or (_phase_of(frame) if steps.coasting else OUTSIDE)
        seen = idle, phase, steps.model, self._stacks.key(frame), steps.last_event, clock()
        if ours and sys.getswitchinterval() == self._jobs_interval:
            _set_switch_interval(self._our_interval)
        return seen

    def _count(self, site: Site, *amounts: float) -> None:
        self._pending.append((clock(), self._stretches.current, site, amounts))
        if self._steps.count > 2:
            self.sampled += amounts[0]
            self.idle_outside_loading += amounts[1] * (site[1] != LOADING)
            self.idle_in_model += amounts[1] * (site[1] not in (LOADING, OUTSIDE))

    def commit(self) -> None:
        """A sample counts once its step is over. What a job does after its last step is no part of any."""
        pending = self._pending
        while pending and (pending[0][0] <= self._steps.began or len(pending) > MOST_PENDING):
            _, stretch, site, amounts = pending.popleft()
            stretch.sites[site] = [before + more for before, more in zip(stretch.sites.get(site, (0.0,) * 4), amounts)]

    def _is_idle(self) -> bool:
        return self._call_cuda(self._gpu.busy) is False

    def _idle_part(self, seconds: float, late: float, last_event: Any, now: float) -> float:
        """The job held the GIL when this sample fell due. The GPU is idle now, but may have been busy then."""
        finished = self._call_cuda(lambda: self._gpu.moment_of(last_event))
        if finished is None or now - finished >= late:
            return seconds
        return max(0.0, seconds - self._interval) * max(0.0, float(now - finished)) / late

    def _call_cuda(self, function: Callable[[], Any]) -> Any:
        gpu = self._gpu
        with gpu.lock:
            try:
                return function() if gpu.usable else None
            except Exception as error:
                gpu.fail(error)
                return None

    def _look_again(self, key: Key, late: float) -> None:
        """Does this line launch small kernels, or do other work? Kernels show as new tensors a moment later."""
        if self._steps.count < 3 or self._second_looks.get(key[0], 0) >= SECOND_LOOKS:
            return
        self._second_looks[key[0]] = self._second_looks.get(key[0], 0) + 1
        function = self._stacks.function(key)
        if function and function.module.startswith(("torch.nn", "torch.optim")):
            return
        before, began, cpu = self._call_cuda(self._allocations), clock(), self._steps.cpu_clock()
        if not before:  # only torch's own caching allocator counts them
            return
        time.sleep(SECOND_LOOK)
        after, later = self._call_cuda(self._allocations), self._stacks.key(frame_of(self._steps.thread))
        if after != before and (late > LATE or clock() - began > 2 * LATE or not _in_same_call(key, later)):
            return  # the line ended meanwhile, which says nothing about it
        if after == before and sys.platform == "linux" and self._steps.cpu_clock() - cpu < SECOND_LOOK / 2:
            return  # nor does a thread that had no core
        self._journal.add("vote", stack=self._stacks.number(key), launches=after != before)

    def _allocations(self) -> int:
        stats = private.call(self._torch, "cuda.memory_stats_as_nested_dict", self._gpu.device)
        return int(stats["allocation"]["all"]["allocated"])

    def _mind_stuck_gpu(self, idle: bool, now: float) -> None:
        """A busy GPU may be working through one call after another. An event that it never reaches tells."""
        gpu, awaited = self._gpu, self._awaited
        if idle or not self._pauses.paused or (awaited and self._call_cuda(awaited[0].query) is not False):
            self._awaited = None
        elif not awaited:
            event = self._call_cuda(lambda: gpu.mark() if gpu.is_open() else None)
            self._awaited = (event, now) if event else None
        self._pauses.gpu_stuck = now - self._awaited[1] if self._awaited else 0.0

    def _mind_other_threads(self) -> None:
        """Two threads of plain Python would lose speed by switching as often as the sampler wants."""
        places = {}
        for thread in threading.enumerate():
            frame = frame_of(thread.ident) if thread.ident != self._steps.thread else None
            if frame and frame.f_globals.get("__name__") not in ("threading", "selectors", "queue"):
                places[thread.ident or 0] = (id(frame.f_code), frame.f_lasti)
        working = any(self._thread_places.get(thread, place) != place for thread, place in places.items())
        self._thread_places = places
        if working:
            self._switch_every(SHARED_SWITCH_INTERVAL)


def _phase_of(frame: FrameType | None) -> str:
    """What the wrappers would have said, had they been in place."""
    phase = OUTSIDE
    while frame:
        if frame.f_code.co_name in ("_call_impl", "backward", "__next__"):
            phase = _PHASES.get(frame.f_globals.get("__name__", ""), phase)
        frame = frame.f_back
    return phase


def _set_switch_interval(seconds: float) -> None:
    sys.setswitchinterval(seconds + 1e-7)  # it is cut down to whole microseconds


def _in_same_call(key: Key, later: Key) -> bool:
    """Whether the function that the first sample was in is still running, called from the same line."""
    return len(later) >= len(key) and later[-len(key)][0] == key[0][0] and later[len(later) - len(key) + 1 :] == key[1:]
