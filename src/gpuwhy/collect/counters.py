"""What Windows counts of each process on each GPU, which NVML cannot tell there. Task Manager reads the same."""

from __future__ import annotations

import collections
import os
import re
from dataclasses import dataclass, field
from typing import Iterable, Iterator, Mapping, Sequence

from gpuwhy.collect import pdh
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.facts.machine import Gpu
from gpuwhy.facts.windows import computing

ENGINES = r"\GPU Engine(*)\Utilization Percentage"
DEDICATED, SHARED = r"\GPU Process Memory(*)\Dedicated Usage", r"\GPU Process Memory(*)\Shared Usage"
ADAPTERS = r"\GPU Adapter Memory(*)\Dedicated Usage"
CUDA_SECONDS = 5.0
LEAST_TO_GUESS = 512 << 20  # in use on a GPU: an idle one looks like any other adapter
GUESS_TOLERANCE = 0.25

_INSTANCE = re.compile(
    r"(?:pid_(?P<pid>\d+)_)?luid_0x(?P<high>[0-9a-f]+)_0x(?P<low>[0-9a-f]+)"
    r"(?:_phys_\d+)?(?:_eng_(?P<number>\d+)_engtype_(?P<kind>[^#]*))?",
    re.IGNORECASE,
)


@dataclass
class ProcessUse:
    dedicated: int | None = None  # bytes of the GPU's own memory
    shared: int | None = None  # bytes of system RAM that the GPU can reach: what spilled, and pinned buffers
    engines: dict[str, float] = field(default_factory=dict)  # utilization, by Task Manager's names: "3D", "Cuda"

    @property
    def busy(self) -> float:
        return max(computing(self.engines).values(), default=0.0)


@dataclass
class GpuUse:
    dedicated: int | None = None
    processes: dict[int, ProcessUse] = field(default_factory=dict)
    guessed: bool = False  # CUDA did not say which adapter this GPU is, so it was told by its memory in use


class GpuCounters:
    def __init__(self) -> None:
        self._query = pdh.Query((ENGINES, DEDICATED, SHARED, ADAPTERS))
        self._luids = _luids_by_uuid() if self._query.works else {}
        self._guesses: dict[str | None, int] = {}

    def read(self, gpus: Sequence[Gpu]) -> dict[int | None, GpuUse]:
        """By nvidia-smi's index. Engines are those in use since the last reading, so the first has none."""
        adapters = adapters_of(self._query.collect())
        found = {}
        for gpu in gpus:
            luid = self._luids.get(gpu.uuid) or self._guess(gpu, adapters)
            if luid in adapters:
                adapters[luid].guessed = gpu.uuid not in self._luids
                found[gpu.index] = adapters[luid]
        return found

    def _guess(self, gpu: Gpu, adapters: Mapping[int, GpuUse]) -> int | None:
        if gpu.uuid not in self._guesses:
            taken = {*self._luids.values(), *self._guesses.values()}
            luid = adapter_by_memory(gpu, {luid: use for luid, use in adapters.items() if luid not in taken})
            self._guesses.update({gpu.uuid: luid} if luid else {})
        return self._guesses.get(gpu.uuid)


def adapter_by_memory(gpu: Gpu, adapters: Mapping[int, GpuUse]) -> int | None:
    """The one adapter that has as much memory in use as NVML says of this GPU."""
    used = gpu.memory_used_bytes or 0
    alike = [luid for luid, use in adapters.items() if abs((use.dedicated or 0) - used) <= GUESS_TOLERANCE * used]
    return alike[0] if len(alike) == 1 and used >= LEAST_TO_GUESS else None


def adapters_of(values: Mapping[str, Iterable[tuple[str, float]]]) -> dict[int, GpuUse]:
    """By LUID, the number that Windows gives an adapter until it restarts."""
    adapters: dict[int, GpuUse] = collections.defaultdict(GpuUse)

    def instances(path: str) -> Iterator[tuple[GpuUse, re.Match[str], float]]:
        for name, value in values.get(path, ()):
            parts = _INSTANCE.match(name)
            if parts and bool(parts["pid"]) == (path != ADAPTERS):
                yield adapters[int(parts["high"], 16) << 32 | int(parts["low"], 16)], parts, value

    def process(adapter: GpuUse, parts: re.Match[str]) -> ProcessUse:
        return adapter.processes.setdefault(int(parts["pid"]), ProcessUse())

    for adapter, _, value in instances(ADAPTERS):
        adapter.dedicated = (adapter.dedicated or 0) + int(value)
    for adapter, parts, value in instances(DEDICATED):
        use = process(adapter, parts)
        # This counter is known to grow falsely, but no process has more than all of them together.
        use.dedicated = int(min((use.dedicated or 0) + value, adapter.dedicated or float("inf")))
    for adapter, parts, value in instances(SHARED):
        use = process(adapter, parts)
        use.shared = (use.shared or 0) + int(value)
    for adapter, parts, value in instances(ENGINES):
        name, share = parts["kind"] or f"Engine {parts['number']}", round(min(1.0, value / 100), 3)
        if share > 0:
            engines = process(adapter, parts).engines
            engines[name] = max(engines.get(name, 0.0), share)
    return dict(adapters)


def _luids_by_uuid() -> dict[str | None, int]:
    """NVML does not know them. CUDA does, and is asked in a child so that it stays unstarted here."""
    from gpuwhy.collect.driver import ask_cuda

    unmasked = {name: value for name, value in os.environ.items() if name != VISIBLE_DEVICES}
    devices = ask_cuda(unmasked, CUDA_SECONDS).answer().facts.get("devices", ())
    return {device["uuid"]: device["luid"] for device in devices if device["uuid"] and device.get("luid")}
