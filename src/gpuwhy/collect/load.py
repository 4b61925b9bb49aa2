"""What the GPUs and the processors are doing while a job runs."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from typing import Any, Sequence

import psutil

from gpuwhy.collect import nvml
from gpuwhy.collect.counters import GpuCounters, GpuUse
from gpuwhy.collect.gpm import Activity
from gpuwhy.facts.machine import Gpu
from gpuwhy.probe import system

GPU_SAMPLES = 1  # NVML's number for its buffer of utilization samples
SM_CLOCK = 1
LONGEST_PERIOD = 1.0  # of NVML's sampling, on any GPU
COUNTED_SHARE = 0.5  # the share of NVML's utilization that Windows' counters must show to be trusted
UNCOUNTED = 0.05  # of a GPU's time, by which the two may differ anyway
FADING = 0.9  # from one reading to the next


class CounterTrust:
    """Whether Windows' counters account for a GPU's load. Some drivers book CUDA's work on no engine."""

    def __init__(self) -> None:
        self._busy = self._missed = 0.0

    def judge(self, periods: Sequence[Sequence[float]], gpu: GpuUse) -> bool:
        """Counters that have lately missed the job's work are not trusted in its gaps either."""
        self._busy = periods[-1][2] if periods else self._busy
        largest = max(gpu.processes.values(), key=lambda use: use.dedicated or 0, default=None)
        needed = COUNTED_SHARE * self._busy
        if largest and not largest.busy:  # it may be the job, and what is counted only the desktop's
            needed = max(needed, self._busy - UNCOUNTED)
        missed = needed - sum(use.busy for use in gpu.processes.values())
        self._missed = FADING * self._missed + missed
        return max(missed, self._missed) <= 0


class GpuLoad:
    """Reads NVML: each reading covers the time since the one before."""

    def __init__(self) -> None:
        self._handles = nvml.handles() if nvml.start() is None else {}
        self._since = dict.fromkeys(self._handles, time.time())
        self._processes_since = dict(self._since)
        self._counters = GpuCounters()
        self._uuids = {index: nvml.query("DeviceGetUUID", handle) for index, handle in self._handles.items()}
        self._activities = {index: Activity(handle) for index, handle in self._handles.items()}
        self._trusts = {index: CounterTrust() for index in self._handles}

    def read(self) -> list[dict[str, Any]]:
        readings = {index: self._read(index, handle) for index, handle in self._handles.items()}
        gpus = [Gpu(index=i, uuid=self._uuids[i], memory_used_bytes=one["memory"]) for i, one in readings.items()]
        counted = self._counters.read(gpus)
        for index in readings.keys() & counted.keys():
            trusted = self._trusts[index].judge(readings[index]["busy"], counted[index])
            readings[index] = with_counters(readings[index], counted[index], trusted)
        return list(readings.values())

    def _read(self, index: int, handle: Any) -> dict[str, Any]:
        memory = nvml.query("DeviceGetMemoryInfo", handle)
        return {
            "index": index,
            "busy": self._busy(index, handle),
            "memory": memory and memory.used,
            **self._processes(index, handle),
            "temperature": nvml.query("DeviceGetTemperature", handle, 0),
            "clock": nvml.query("DeviceGetClockInfo", handle, SM_CLOCK),
            "max_clock": nvml.query("DeviceGetMaxClockInfo", handle, SM_CLOCK),
            "reasons": nvml.query("DeviceGetCurrentClocksThrottleReasons", handle),
            **_if_any(activity=self._activities[index].read()),
        }

    def _processes(self, index: int, handle: Any) -> dict[str, Any]:
        listed = nvml.query("DeviceGetComputeRunningProcesses", handle)
        sizes = {process.pid: process.usedGpuMemory for process in (listed or ())[:64]}
        shares, refused = self._shares(index, handle), listed is None
        if any(map(_is_mps_server, sizes)):  # its clients' work is booked on it, and some drivers do not list them
            sizes, shares = {pid: size for pid, size in sizes.items() if not _is_mps_server(pid)}, {}
            refused = not sizes
        seen = {*sizes, *shares}
        graphics = nvml.query("DeviceGetGraphicsRunningProcesses", handle) if seen else None
        drawing = sorted(seen.intersection(process.pid for process in graphics or ()))
        return {"processes": sizes, "shares": shares, **_if_any(refused=refused, drawing=drawing)}

    def _busy(self, index: int, handle: Any) -> list[list[float]]:
        """Start, end and GPU utilization of each of NVML's sampling periods."""
        since, now = self._since[index], time.time()
        buffered = nvml.query("DeviceGetSamples", handle, GPU_SAMPLES, int(since * 1e6))
        samples = sorted((sample.timeStamp / 1e6, sample.sampleValue.uiVal) for sample in (buffered or (0, ()))[1])
        samples = [(moment, percent) for moment, percent in samples if since < moment < now + LONGEST_PERIOD]
        if not samples and now - since > 1.2 * LONGEST_PERIOD:  # this GPU keeps no buffer
            rates = nvml.query("DeviceGetUtilizationRates", handle)
            samples = [(now, rates.gpu)] if rates else []
        periods = []
        for moment, percent in samples:
            periods.append([round(max(since, moment - 2 * LONGEST_PERIOD), 3), round(moment, 3), percent / 100])
            since = self._since[index] = moment + 1e-5
        return periods

    def _shares(self, index: int, handle: Any) -> dict[int, float]:
        """Drivers sometimes fill part of the answer with junk."""
        since, latest = self._processes_since[index], time.time() + LONGEST_PERIOD
        found: dict[int, list[float]] = {}
        for sample in nvml.query("DeviceGetProcessUtilization", handle, int(since * 1e6)) or ():
            if not sample.pid or sample.smUtil > 100 or not since - LONGEST_PERIOD < sample.timeStamp / 1e6 < latest:
                continue
            found.setdefault(sample.pid, []).append(sample.smUtil / 100)
            self._processes_since[index] = max(self._processes_since[index], sample.timeStamp / 1e6)
        return {pid: round(sum(shares) / len(shares), 3) for pid, shares in found.items()}


@functools.lru_cache(maxsize=1024)
def _is_mps_server(pid: int) -> bool:
    return system.read(f"/proc/{pid}/comm").startswith("nvidia-cuda-mps")


def _if_any(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def with_counters(reading: dict[str, Any], gpu: GpuUse, trusted: bool) -> dict[str, Any]:
    """Fills in what NVML leaves out on Windows. Counters that are not trusted give memory, but no shares."""
    uses = {pid: use for pid, use in gpu.processes.items() if pid in reading["processes"] or use.busy >= 0.01}
    sizes = {pid: use.dedicated for pid, use in uses.items() if reading["processes"].get(pid) is None}
    shares = {pid: use.busy for pid, use in uses.items() if use.busy}
    without_cuda = () if reading.get("refused") else uses.keys() - reading["processes"].keys()
    drawing = sorted({*reading.get("drawing", ()), *without_cuda})
    return {
        **reading,
        **_if_any(drawing=drawing, uncounted=not (trusted or reading["shares"])),
        "processes": {**reading["processes"], **sizes},
        "shares": reading["shares"] or (shares if trusted else {}),
        "shared": {pid: use.shared for pid, use in uses.items() if use.shared is not None},
        "engines": {pid: use.engines for pid, use in uses.items() if use.engines},
        "guessed": gpu.guessed,
    }


def merged(readings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One GPU's readings as one: the last, with the mean utilization."""
    periods = [period for reading in readings for period in reading["busy"]]
    if len(readings) == 1 or not periods:
        return readings[-1]
    seconds = sum(end - start for start, end, _ in periods)
    share = sum((end - start) * share for start, end, share in periods) / (seconds or 1)
    return {**readings[-1], "busy": [[periods[0][0], periods[-1][1], round(share, 3)]]}


def family(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def is_withheld(pid: int) -> bool:
    """Whether it is another user's process on this very system. With `hidepid`, nothing else tells of those."""
    if os.name == "posix":
        with contextlib.suppress(OSError, OverflowError):
            try:
                os.kill(pid, 0)
            except PermissionError:
                return True
    return False


def owner(pid: int) -> dict[str, str | None]:
    """A process's program and user. Its arguments may be private, and are left out."""
    try:
        return dict(psutil.Process(pid).as_dict(["name"]), user=psutil.Process(pid).username())
    except (psutil.Error, OSError, KeyError):
        return {}


def idle_seconds() -> list[float]:
    """Of each CPU, since the machine started. Work of low priority gives way to a job, and so counts as idle."""
    times = psutil.cpu_times(percpu=True)
    return [
        round(cpu.idle + getattr(cpu, "iowait", 0) + getattr(cpu, "nice", 0) * (_niceness() <= 0), 2) for cpu in times
    ]


def _niceness() -> int:
    return os.nice(0) if hasattr(os, "nice") else 0


def usage(processes: list[psutil.Process]) -> tuple[float, int]:
    """Their CPU seconds, ended children included, and their RAM, with what they share counted once."""
    cpu, own, shared = 0.0, 0, 0
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError), process.oneshot():
            memory = process.memory_info()
            cpu += sum(process.cpu_times()[:4])
            own, shared = own + memory.rss - getattr(memory, "shared", 0), max(shared, getattr(memory, "shared", 0))
    return round(cpu, 2), own + shared


def ram_limit() -> int:
    limits = [psutil.virtual_memory().total]
    for folder in system.control_groups("memory"):
        limits += _numbers(folder, ("memory.max", "memory.limit_in_bytes"), "")
    return int(min(limits))


def kills_for_ram() -> int | None:
    """How many processes Linux has killed for want of memory: in this control group, or else anywhere."""
    for folder in [*system.control_groups("memory")[:1], "/proc"]:
        for count in _numbers(folder, ("memory.events", "memory.oom_control", "vmstat"), "oom_kill "):
            return count
    return None


def _numbers(folder: str, files: tuple[str, ...], label: str) -> list[int]:
    lines = [line for name in files for line in system.read(os.path.join(folder, name)).splitlines()]
    return [int(line[len(label) :]) for line in lines if line.startswith(label) and line[len(label) :].isdigit()]
