"""Which physical GPUs a job used, and what NVML said of them meanwhile."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Mapping, Sequence

from gpuwhy.analyse.steady import Steady
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.facts.logs import GpuTrace, Reading, slowdowns_in
from gpuwhy.facts.machine import Gpu, Machine
from gpuwhy.record.reader import Event, Events, Record, identity

IDLE_CLOCK = 0.25  # of the top clock
DESKTOP_MEMORY = 2 << 30  # more than a desktop's program usually takes


def gpus_of(process: Events, machine: Machine) -> tuple[Gpu, ...]:
    variables = process.last("driver").get("variables", {})
    events = {event["ordinal"]: event for event in process.all("card")}
    return tuple(_gpu(event, machine, variables) for event in events.values())


def _gpu(event: Event, machine: Machine, variables: Mapping[str, str]) -> Gpu:
    seen = Gpu(event["name"], capability=tuple(event["capability"]), memory_bytes=event["memory"])
    known = _by_identity(event, machine.nvidia) or _by_position(event, machine.nvidia, variables) or seen
    return replace(known, name=known.name or seen.name, capability=seen.capability, cuda_index=event["ordinal"])


def _by_identity(event: Event, gpus: Sequence[Gpu]) -> Gpu | None:
    return next((gpu for gpu in gpus if event["uuid"] and (gpu.uuid or "").endswith(event["uuid"])), None)


def _by_position(event: Event, gpus: Sequence[Gpu], variables: Mapping[str, str]) -> Gpu | None:
    """Older versions of torch give no UUID. CUDA numbers GPUs as nvidia-smi does only where they are all alike."""
    namesakes = [gpu for gpu in gpus if gpu.name == event["name"]]
    if len(namesakes) == 1:
        return namesakes[0]
    listed = variables[VISIBLE_DEVICES].split(",") if VISIBLE_DEVICES in variables else [str(gpu.index) for gpu in gpus]
    entry = listed[event["ordinal"]].strip() if event["ordinal"] < len(listed) else "none"
    in_order = len(namesakes) == len(gpus) or variables.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    by_uuid = entry.startswith("GPU-")
    fitting = [gpu for gpu in namesakes if ((gpu.uuid or "").startswith(entry) if by_uuid else str(gpu.index) == entry)]
    return fitting[0] if fitting and (by_uuid or in_order) else None


def readings_of(gpu: Gpu, supervisor: Events) -> list[Event]:
    loads = supervisor.all("load")
    return [{**one, "time": load["time"]} for load in loads for one in load["cards"] if one["index"] == gpu.index]


def own_pids(record: Record, process: Events, readings: Sequence[Event]) -> set[int]:
    """In a container NVML gives the host's pids. The job is then what came after it began, and left when it ended."""
    family = {pid for load in record.supervisor.all("load") for pid in load["pids"]}
    family |= {identity(other)["pid"] for other in record.processes}
    listed = _pids(readings)
    if family & listed:
        return family
    began = min(one.last("torch").get("time", math.inf) for one in (process, *record.processes))
    came = listed - _pids([reading for reading in readings if reading["time"] < began])
    ended = record.supervisor.last("exit").get("time", math.inf)
    stayed = {int(pid) for reading in readings[-1:] if reading["time"] > ended for pid in reading["processes"]}
    if not came:  # it used the GPU through another library, before it imported torch
        return listed - stayed - _pids(readings[:1])
    # A rank can outlast its launcher.
    return came - stayed if len(came - stayed) >= sum(bool(one.all("cuda")) for one in record.processes) else came


def _pids(readings: Sequence[Event]) -> set[int]:
    return {int(pid) for reading in readings for pid in (*reading["processes"], *reading["shares"])}


def during(readings: Sequence[Event], steady: Steady) -> list[Event]:
    windows = steady.windows
    return [reading for reading in readings if windows and windows[0][0] <= reading["time"] <= windows[-1][1]]


def stayed_asleep(readings: Sequence[Event]) -> bool:
    """At its idle clocks, drawing a desktop can keep a GPU a third busy. That is no load to speak of."""
    return bool(readings) and all(
        "idle" in slowdowns_in(one["reasons"] or 0) and (one["clock"] or 0) <= IDLE_CLOCK * (one["max_clock"] or 0)
        for one in readings
    )


def trace_of(gpu: Gpu, readings: Sequence[Event]) -> GpuTrace:
    return GpuTrace(
        f"GPU {gpu.index}",
        tuple(
            Reading(
                busy=reading["busy"][-1][2] if reading["busy"] else None,
                memory_used=reading["memory"],
                temperature=reading["temperature"],
                clock=reading["clock"],
                slowdowns=None if reading["reasons"] is None else slowdowns_in(reading["reasons"]),
            )
            for reading in readings
        ),
        max_clock=readings[0]["max_clock"] if readings else None,
    )
