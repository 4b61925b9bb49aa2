"""The GPUs and readings collected from every form of nvidia-smi's output."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from gpuwhy.facts.logs import GpuTrace, Reading
from gpuwhy.facts.machine import Gpu

MIB = 1 << 20
MAX_GPUS = 64
# No GPU reports a value outside these. One that does was read from another column, or from a broken sensor.
PLAUSIBLE = {
    "busy": (0, 1),
    "memory_used": (0, 1 << 41),
    "temperature": (-40, 125),
    "clock": (0, 5000),
    "state": (0, 15),
}
LOWEST_LIMIT = 50  # degrees


@dataclass
class Sheet:
    gpus: dict[str, Gpu] = field(default_factory=dict)  # by label
    count: int | None = None
    traces: list[GpuTrace] = field(default_factory=list)

    def add(
        self, label: str | None, readings: list[Reading], max_clock: float | None = None, limit: float | None = None
    ) -> None:
        """Rows with no label are of one GPU, or of several in turn."""
        sound = [reading for reading in readings if all(_plausible(name, getattr(reading, name)) for name in PLAUSIBLE)]
        readings = (
            sound if len(sound) >= 0.9 * len(readings) else []
        )  # the rest would be misread too, only less plainly
        max_clock = max_clock if _plausible("clock", max_clock) else None
        limit = limit if limit and limit >= LOWEST_LIMIT and _plausible("temperature", limit) else None
        gpus = [readings] if label else _untangled(readings)
        for number, rows in enumerate(gpus):
            name = label or ("The GPU" if len(gpus) == 1 else f"GPU {number}")
            if rows and len(self.traces) < MAX_GPUS:
                self.traces.append(GpuTrace(name, tuple(rows), max_clock, limit))

    def name(self, label: str, gpu: Gpu) -> None:
        if len(self.gpus) < MAX_GPUS:
            self.gpus.setdefault(label, replace(gpu, name=_completed(gpu.name or "") or None))


def _plausible(name: str, value: float | None) -> bool:
    lowest, highest = PLAUSIBLE[name]
    return value is None or lowest <= value <= highest


def _completed(name: str) -> str:
    """The table cuts "GeForce GTX 1080 Ti" to "GeForce GTX 108...", and every such number ends in 0."""
    return re.sub(r"(TX \d{3})\.\.\.$", r"\g<1>0", name).strip(' ."')


def _untangled(readings: list[Reading]) -> list[list[Reading]]:
    """A busy GPU and an idle one, in turn, would look like one GPU that works in bursts."""
    held = [reading.memory_used for reading in readings]
    if None not in held and len(set(held[len(held) // 2 :])) == 1:
        return [readings]
    for gpus in (2, 3, 4, 8):
        turns = [readings[first::gpus] for first in range(gpus)]
        if len(readings) >= 3 * gpus and _differ(turns):
            return turns
    return [readings]


def _differ(turns: list[list[Reading]]) -> bool:
    held = [{reading.memory_used for reading in turn[len(turn) // 2 :]} for turn in turns]
    if all(len(values) == 1 and None not in values for values in held):
        return len(set().union(*held)) > 1
    idle = [all(reading.busy == 0 for reading in turn) for turn in turns]
    busy = [all((reading.busy or 0) >= 0.5 for reading in turn) for turn in turns]
    return len(turns[-1]) >= 5 and any(idle) and any(busy) and all(map(max, idle, busy))
