"""A trace's events, sorted by what they are. The categories had other names until 2022."""

from __future__ import annotations

import collections
import re
import sys
from dataclasses import dataclass, field
from typing import Hashable, Iterator, NamedTuple

from gpuwhy.errors import GpuwhyError
from gpuwhy.parse.source import foreign_json
from gpuwhy.parse.trace import stream
from gpuwhy.parse.trace.spans import RUN, Spans
from gpuwhy.parse.trace.stream import Arguments, Device, Distributed, Event

OPERATOR, CALL, KERNEL, COPY, FUNCTION = range(5)
_CATEGORIES = {
    **dict.fromkeys(("cpu_op", "user_annotation", "Operator"), OPERATOR),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), CALL),
    **dict.fromkeys(("kernel", "Kernel"), KERNEL),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), COPY),
    "python_function": FUNCTION,
}
STEP, LOADER, OPTIMIZER = _MARKS = ("ProfilerStep#", "enumerate(DataLoader)", "Optimizer.step#")
_USED_CALL = re.compile("Launch|Memcpy|Memset|Synchronize")
_NEEDS_VALUES = re.compile("convolution|attention")
SLOW_CALL = 100  # microseconds
LAST = (1 << 63) - 1  # also the largest number that is kept
LATEST, LONGEST = 1e19, 1e12
_NO_ARGUMENTS = Arguments()


class Label(NamedTuple):
    """What many events have in common. The arguments are still JSON."""

    category: int
    name: str
    stack: str = ""
    shapes: bytes = b"null"
    types: bytes = b"null"
    values: bytes = b"null"


@dataclass
class Thread:
    # Operators and calls of CUDA, with their order, label, and a number: a call's correlation, or an operator's
    # sequence number plus one, which is negative in the backward pass.
    operators: Spans = field(default_factory=Spans)
    functions: Spans = field(default_factory=Spans)  # with their order and label
    marks: dict[str, list[tuple[float, float, Label]]] = field(default_factory=lambda: {name: [] for name in _MARKS})


@dataclass
class Trace:
    name: str
    labels: list[Label]
    threads: dict[Hashable, Thread]
    gpus: dict[Hashable, Spans]  # by device: kernels and copies, with their label, correlation and bytes
    sizes: dict[int, int]  # bytes by correlation, where the call has them and not the copy
    devices: list[Device]
    distributed: Distributed


def read(blocks: Iterator[str], name: str) -> Trace:
    sorter, part = _Sorter(), stream.Document()
    for part in stream.parts_of(blocks, name):
        sorter.add(part.trace_events)
    labels = [Label(*key) for key in sorter.labels]  # type: ignore[arg-type]
    if not any(label.category == KERNEL for label in labels):
        raise _without_kernels(name, labels, sorter.others)
    threads, gpus, distributed = dict(sorter.threads), dict(sorter.gpus), part.distributed_info or Distributed()
    return Trace(name, labels, threads, gpus, sorter.sizes, part.device_properties or [], distributed)


class _Sorter:
    def __init__(self) -> None:
        self.labels: dict[tuple[object, ...], int] = {}
        self.threads: dict[Hashable, Thread] = collections.defaultdict(Thread)
        self.gpus: dict[Hashable, Spans] = collections.defaultdict(Spans)
        self.sizes: dict[int, int] = {}
        self.others: set[object] = set()  # the processes and categories of the first events that were left out
        self._unpacked = 0

    def add(self, events: list[Event]) -> None:
        labels, threads, categories = self.labels, self.threads, _CATEGORIES
        for event in events:
            if event.ph != "X":
                continue
            category, start, length, name = categories.get(event.cat or ""), event.ts, event.dur, event.name or ""
            if (
                category is None
                or start is None
                or length is None
                or not (0 <= length < LONGEST and abs(start) < LATEST)
            ):
                if len(self.others) < 100:
                    self.others.update((event.pid, event.cat))
                continue
            if category == FUNCTION:
                label = labels.setdefault((FUNCTION, name.partition(" at 0x")[0]), len(labels))
                threads[event.pid, event.tid].functions.recent.append((start, -length, 0, label, 0))
            elif category == OPERATOR:
                self._operator(event, start, length, name)
            elif category == CALL:
                if length >= SLOW_CALL or _USED_CALL.search(name):
                    args, label = event.args or _NO_ARGUMENTS, labels.setdefault((CALL, name), len(labels))
                    correlation = (args.correlation or 0) & LAST
                    threads[event.pid, event.tid].operators.recent.append((start, -length, LAST, label, correlation))
                    if args.size:
                        self.sizes[correlation] = _size(args)
            elif start or length:  # a record that CUPTI lost has neither
                args, label = event.args or _NO_ARGUMENTS, labels.setdefault((category, name), len(labels))
                span = (start, -length, label, (args.correlation or 0) & LAST, _size(args) if args.size else 0)
                self.gpus[event.pid if args.device is None else args.device].recent.append(span)
        self._unpacked += len(events)
        if self._unpacked >= 2 * RUN:
            self._unpacked = 0
            for spans in (*self.gpus.values(), *(s for t in threads.values() for s in (t.operators, t.functions))):
                spans.pack(100)

    def _operator(self, event: Event, start: float, length: float, name: str) -> None:
        args, thread = event.args or _NO_ARGUMENTS, self.threads[event.pid, event.tid]
        stack = sys.intern(args.stack) if args.stack else ""
        if name.startswith(_MARKS):
            mark = next(mark for mark in _MARKS if name.startswith(mark))
            thread.marks[mark].append((start, start + length, Label(OPERATOR, name, stack)))
            return
        if event.cat == "user_annotation" and not name.startswith(("nccl:", "Torch-Compiled")):
            return
        values = bytes(args.values) if _NEEDS_VALUES.search(name) else b"null"
        key = (OPERATOR, name, stack, bytes(args.shapes), bytes(args.types), values)
        number = 0 if args.sequence is None else (args.sequence + 1) & LAST
        label = self.labels.setdefault(key, len(self.labels))
        order = (args.order or 0) & LAST
        thread.operators.recent.append((start, -length, order, label, -number if args.forward_thread else number))


def _size(args: Arguments) -> int:
    return int(args.size) if re.fullmatch("[0-9]{1,15}", str(args.size)) else 0


def _without_kernels(name: str, labels: list[Label], others: set[object]) -> GpuwhyError:
    if "CPU functions" in others:
        return foreign_json(name, "it is from the legacy torch.autograd.profiler, which records no kernels")
    if not labels:
        return foreign_json(name, "it has none of PyTorch's operators or kernels")
    if any(re.match("mtia|xpu|mps|privateuse", str(other)) for other in others):
        return GpuwhyError(f"{name} is from another kind of accelerator. gpuwhy reads traces of NVIDIA and AMD GPUs.")
    if any(label.category == CALL and "Launch" in label.name for label in labels):
        return GpuwhyError(
            f"{name} has launches but no GPU kernels: the profiler could not record the GPU. Look for a warning "
            "about CUPTI in the job's output."
        )
    return GpuwhyError(
        f"{name} is a CPU-only trace: it has no GPU kernels. Profile with `activities=[ProfilerActivity.CPU, "
        "ProfilerActivity.CUDA]`. If you did, `gpuwhy run` before the job's command says whether it uses the GPU."
    )
