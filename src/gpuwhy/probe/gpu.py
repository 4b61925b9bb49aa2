"""The probe's only calls into CUDA. All wait until the job has put something on a device, and name that device."""

from __future__ import annotations

import ctypes
import math
import sys
import threading
import weakref
from typing import Any, Callable

from . import private
from .capture import Captures
from .journal import Journal, clock
from .patches import Patches

MOST_STREAMS = 48
ANCHOR_PATIENCE = 0.0002
CALIBRATION_CYCLES, CALIBRATIONS = 200_000, 3
LONGEST_KERNEL = 0.1  # seconds, of the probe's own; a desktop's watchdog resets the GPU after 2
SETTLING = 0.00005  # seconds
_STREAM_FIELDS = ("stream_id", "device_index", "device_type")


class Mark:
    """A CUDA event that may be referred to weakly. torch 2.11 frees its own without clearing such references."""

    def __init__(self, event: Any) -> None:
        self.event, self.query = event, event.query


class Gpu:
    def __init__(self, torch: Any, journal: Journal) -> None:
        self._torch, self._cuda, self._journal = torch, torch.cuda, journal
        self.lock = threading.RLock()  # held by the sampler while it calls CUDA
        self.usable = False
        self.capturing = False
        self.broken = False
        self.device: int | None = None  # the one that the model is on
        self.stream: Any = None  # the one that the job last stepped on
        self._devices: set[int] = set()
        self._streams: dict[tuple[int, int], Any] = {}
        self._sleeps: bool | None = None  # whether torch's waiting kernel works
        self._cycles_per_second = 0.0
        self._anchor: tuple[Any, float] | None = None
        self._events: set[weakref.ref[Any]] = set()
        self._captures = Captures(torch)
        self._latest: Mark | None = None
        self._current_captures: Callable[[], object] = getattr(self._cuda, "is_current_stream_capturing", bool)
        self._settling = SETTLING if getattr(torch.version, "hip", None) or sys.platform == "win32" else 0.0

    def watch(self, patches: Patches) -> None:
        patches.observe(self._cuda, "set_stream", before=self._stream_chosen)
        for owner, name in (
            (self._cuda.Stream, "__enter__"),
            (getattr(self._torch, "accelerator", None), "set_stream"),
        ):
            if hasattr(owner, name):
                patches.observe(owner, name, before=self._stream_chosen)

    def forked(self) -> None:
        """A context does not survive a fork, nor does the thread that may have held the lock."""
        for reference in list(self._events):  # destroying one here, even at exit, would abort the process
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(reference()))
        self.lock = threading.RLock()
        self.usable, self.broken = False, self.device is not None

    def capture(self, begins: bool) -> None:
        """A query from any thread would spoil the capture of a CUDA graph."""
        with self.lock:
            self.capturing = begins
            self.usable = not begins and not self.broken and self.stream is not None

    def _stream_chosen(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        stream: Any = args[0] if args else kwargs.get("stream")
        if type(stream) is getattr(self._torch, "Stream", self) and stream.device.type == "cuda":
            stream = self._cuda.Stream(**{name: getattr(stream, name) for name in _STREAM_FIELDS})
        # torch's own streams come from a pool and are never destroyed; an external one may be.
        if type(stream) is self._cuda.Stream and not _is_external(stream):
            self._follow(stream)

    def _follow(self, stream: Any) -> None:
        key = (stream.device.index, stream.cuda_stream)
        if key not in self._streams and len(self._streams) < MOST_STREAMS:
            self._streams = {**self._streams, key: stream}

    def use(self, devices: list[int]) -> None:
        """The job computes on these, chiefly on the first."""
        if self.broken or self.capturing:
            return
        for device in devices:
            if device not in self._devices:
                self._follow(self._cuda.default_stream(device))
                self.describe(device)
                self._devices.add(device)
        self.device = devices[0]
        self.follow_job()
        self.usable = True

    def describe(self, device: int) -> None:
        gpu = self._cuda.get_device_properties(device)
        self._journal.add(
            "card",
            ordinal=device,
            name=gpu.name,
            capability=[gpu.major, gpu.minor],
            memory=gpu.total_memory,
            uuid=str(gpu.uuid) if hasattr(gpu, "uuid") else None,
        )

    def follow_job(self) -> None:
        """Call from the job's thread."""
        self.stream = self._cuda.current_stream(self.device)
        if not _is_external(self.stream):
            self._follow(self.stream)

    def ask(self, question: Callable[[], Any], early: bool = False) -> Any:
        """For the probe's own threads. None when CUDA may not be called. `early`: also before any model has run."""
        with self.lock:
            try:
                return question() if self.usable or (early and not self.broken and not self.capturing) else None
            except Exception as error:
                self.fail(error)
                return None

    def enter_thread(self, device: int | None) -> int | None:
        """A thread starts on device 0, and some versions of CUDA would make a context there."""
        self._cuda.set_device(device)
        self._captures.relax_thread()
        self._cuda.mem_get_info(device)  # gives the thread its context, without which the driver tells nothing
        return device

    def allocations(self, device: int) -> int:
        """How many tensors the job has made there."""

        def count() -> int:
            self._captures.relax_thread()
            stats = private.call(self._torch, "cuda.memory_stats_as_nested_dict", device)
            return int(stats["allocation"]["all"]["allocated"])

        return self.ask(count, early=True) or 0

    @property
    def one_stream(self) -> bool:
        return len(self._streams) == 1

    def is_captured(self) -> bool:
        """Call from the job's thread. Whether its work is going into a graph, torch's or another library's."""
        return self.capturing or (self.usable and bool(self._current_captures()))

    def is_open(self) -> bool:
        """Whether the sampler's thread may use the job's streams just now."""
        captures = self._captures
        return not captures.expected and not any(captures.forbid(handle) for _, handle in self._streams)

    def busy(self) -> bool:
        """Where the streams may not be asked, the job's latest event stands for them."""
        if not self.is_open():
            return bool(self._latest and not self._latest.query())
        devices = self._devices
        return any(key[0] in devices and self._has_work(stream) for key, stream in self._streams.items())

    def busy_early(self, device: int) -> bool | None:
        """Of a job in which no model has been seen."""
        self._follow(self._cuda.default_stream(device))
        if not self.is_open():
            return None
        return any(key[0] == device and self._has_work(stream) for key, stream in self._streams.items())

    def _has_work(self, stream: Any) -> bool:
        """A query can itself give the GPU work: ROCm's queues a marker, and Windows' sends what it had held back."""
        deadline = clock() + self._settling
        while not stream.query():
            if clock() > deadline:
                return not stream.query()
        return False

    def mark(self) -> Mark:
        """An event that completes when all the work given so far is done."""
        mark = Mark(self._cuda.Event(enable_timing=True))
        # A WeakSet's callback is Python code, which would swallow a Ctrl-C that came while it ran.
        self._events.add(weakref.ref(mark, self._events.discard))
        mark.event.record(self.stream)
        self._latest = mark
        return mark

    def moment_of(self, event: Any) -> float | None:
        """When a completed event did, by the host's clock. One recorded on an idle stream joins the clocks."""
        if self.is_open() and self.stream.query():
            anchor, moment = self.mark(), clock()
            while not anchor.query() and clock() - moment < ANCHOR_PATIENCE:
                pass
            if anchor.query():
                self._anchor = anchor, moment
        if not self._anchor or self._anchor[0].event.device != event.event.device or not event.query():
            return None
        return self._anchor[1] - between(event, self._anchor[0])

    def hold(self, seconds: float) -> None:
        """Keep the stream waiting, so that what is launched meanwhile runs back to back afterwards."""
        with self._cuda.device(self.device):
            if not self._cycles_per_second:
                self._cycles_per_second = max(self._calibrate() for _ in range(CALIBRATIONS))
            pieces = max(1, math.ceil(seconds / LONGEST_KERNEL))
            for _ in range(pieces):
                self._cuda._sleep(int(seconds / pieces * self._cycles_per_second))

    def _calibrate(self) -> float:
        """Too low if this thread loses its core meanwhile."""
        self._cuda._sleep(CALIBRATION_CYCLES)  # lets the next one be queued before it is due
        first = self.mark()
        self._cuda._sleep(CALIBRATION_CYCLES)
        second = self.mark()
        second.event.synchronize()
        return CALIBRATION_CYCLES / max(between(first, second), 5e-5)

    def can_hold(self) -> bool:
        if not self.usable or self._cuda.current_stream(self.device) != self.stream:
            return False
        if self._sleeps is None:
            self._sleeps = bool(self._journal.guarded("close look", self._load_sleep)())
        return self._sleeps

    def _load_sleep(self) -> bool:
        with self._cuda.device(self.device):
            private.call(self._torch, "cuda._sleep", 1)
        return True

    def fail(self, error: Exception) -> None:
        """After its first error CUDA is left alone: the job must meet that error in its own place."""
        self._journal.fault("CUDA", error)
        if not isinstance(error, private.MissingInterface):
            self.usable, self.broken = False, True


def between(first: Mark, second: Mark) -> float:
    return float(first.event.elapsed_time(second.event)) / 1000


def _is_external(stream: Any) -> bool:
    """torch numbers an external stream by its address, and its own with small numbers."""
    return bool(stream.cuda_stream) and getattr(stream, "stream_id", None) == stream.cuda_stream
