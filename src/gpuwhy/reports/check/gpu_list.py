"""`gpuwhy gpus`: which GPU is which, under each numbering."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, Iterator, Mapping, Sequence

from gpuwhy.collect import inventory as inventories
from gpuwhy.collect.launch import shell_settings
from gpuwhy.facts import Facts
from gpuwhy.facts.inventory import Inventory, Slot, Tenant
from gpuwhy.facts.launch import VISIBLE_DEVICES, Launch
from gpuwhy.facts.machine import Gpu
from gpuwhy.report import Report, Table, status_of
from gpuwhy.units import counted, percent, size

MOST_TENANTS = 3
UUID_LENGTH = 12  # "GPU-" and 8 digits are enough to name a GPU
UNKNOWN = "?"


def report(environ: Mapping[str, str]) -> Report:
    return describe(inventories.take(environ), Launch(shell_settings(environ)))


def describe(inventory: Inventory, launch: Launch) -> Report:
    from gpuwhy.rules import GROUPS, judge

    found, failures = judge(Facts(inventory.machine, launch=launch))
    wanted = {rule.id for rule in GROUPS["Machine"]} | {"gpu-order-differs", "visible-devices-invalid"}
    findings = tuple(finding for finding in found if finding.id in {*wanted, "visible-devices-empty"})
    rows = [*map(row_of, inventory.slots), *(row_of(Slot(gpu, granted=False)) for gpu in _other_adapters(inventory))]
    return Report(
        status_of(findings, any(slot.gpu.cuda_index is not None for slot in inventory.slots)),
        _verdict(inventory.slots, launch),
        findings,
        unknown=failures,
        notes=tuple(_notes(inventory)),
        gpus=tuple(rows),
        table=table_of(inventory) if rows else None,
    )


def table_of(inventory: Inventory) -> Table:
    rows = [_cells(slot, inventory) for slot in inventory.slots]
    rows += [("-", "not for CUDA", _name(gpu), "", "", "", "") for gpu in _other_adapters(inventory)]
    header: tuple[str, ...] = ("nvidia-smi", "PyTorch", "Name", "UUID", "Free", "Utilization", "Users")
    numbers = [gpu.task_manager_index for gpu in (*(slot.gpu for slot in inventory.slots), *_other_adapters(inventory))]
    if any(number is not None for number in numbers):
        header = (*header[:2], "Task Manager", *header[2:])
        rows = [(*row[:2], UNKNOWN if n is None else f"GPU {n}", *row[2:]) for row, n in zip(rows, numbers)]
    return Table(header, tuple(rows), personal=("UUID", "Users"))


def _other_adapters(inventory: Inventory) -> list[Gpu]:
    """Task Manager lists them among the GPUs, and often first."""
    machine = inventory.machine
    return [gpu for gpu in machine.gpus or () if gpu.vendor != "nvidia" and machine.system == "windows"]


def _name(gpu: Gpu) -> str:
    return gpu.name or f"{'Intel' if gpu.vendor == 'intel' else gpu.vendor.upper()} GPU"


def _cells(slot: Slot, inventory: Inventory) -> tuple[str, ...]:
    gpu = slot.gpu
    unseen = "hidden" if slot.position is not None else "unusable"
    place = unseen if gpu.cuda_index is None else f"cuda:{gpu.cuda_index}"
    if not slot.granted:
        place = "not granted" if gpu.cuda_index is None else f"{place}, not granted"
    known = slot.free_bytes is not None and gpu.memory_bytes
    short = (gpu.uuid or UNKNOWN)[:UUID_LENGTH]
    unique = sum((other.gpu.uuid or "").startswith(short) for other in inventory.slots) <= 1
    return (
        UNKNOWN if gpu.index is None else str(gpu.index),
        place,
        _name(gpu),
        short if unique else gpu.uuid or UNKNOWN,
        f"{(slot.free_bytes or 0) / 2**30:.1f} of {(gpu.memory_bytes or 0) / 2**30:.1f} GiB" if known else UNKNOWN,
        percent(slot.busy, UNKNOWN),
        UNKNOWN if slot.tenants is None else _users(slot.tenants),
    )


def _users(tenants: Sequence[Tenant]) -> str:
    words = []
    for tenant in sorted(tenants, key=lambda tenant: -(tenant.memory_bytes or 0))[:MOST_TENANTS]:
        details = filter(None, (f"pid {tenant.pid}", tenant.user, tenant.memory_bytes and size(tenant.memory_bytes)))
        words.append(f"{tenant.name or 'a process'} ({', '.join(map(str, details))})")
    more = [f"{len(tenants) - MOST_TENANTS} more"] if len(tenants) > MOST_TENANTS else []
    return ", ".join(words + more) or "none"


def row_of(slot: Slot) -> dict[str, Any]:
    gpu = slot.gpu
    return {
        "index": gpu.index,
        "cuda_index": gpu.cuda_index,
        "name": gpu.name,
        "uuid": gpu.uuid,
        "vendor": gpu.vendor,
        "memory_bytes": gpu.memory_bytes,
        "free_bytes": slot.free_bytes,
        "busy": slot.busy,
        "granted": slot.granted,
        "task_manager_index": gpu.task_manager_index,
        "processes": [asdict(tenant) for tenant in slot.tenants or ()],
    }


def _verdict(slots: Sequence[Slot], launch: Launch) -> str:
    if not slots:
        return "No NVIDIA GPU shows here."
    there = f"There {'is' if len(slots) == 1 else 'are'} {counted(len(slots), 'NVIDIA GPU')}"
    seen = sorted((slot.gpu for slot in slots if slot.gpu.cuda_index is not None), key=lambda gpu: gpu.cuda_index or 0)
    if not seen:
        return f"{there}, but CUDA can use none from here."
    if len(seen) < len(slots):
        there += f", of which CUDA sees {len(seen)}"
    moved = next((gpu for gpu in seen if gpu.index not in (None, gpu.cuda_index)), None)
    if moved:
        return f"{there}, and the numberings differ: cuda:{moved.cuda_index} is nvidia-smi's GPU {moved.index}."
    entries = launch.variables[VISIBLE_DEVICES].value.split(",") if VISIBLE_DEVICES in launch.variables else []
    for entry, gpu in zip(entries, seen):
        if entry.isdigit() and gpu.index is not None and entry != str(gpu.index):
            return f"{there}, and the numberings differ: {entry} in {VISIBLE_DEVICES} is nvidia-smi's GPU {gpu.index}."
    if len(slots) == 1:
        return f"{there}, which PyTorch calls cuda:0."
    return f"{there}." if seen[0].index is None else f"{there}, and PyTorch numbers them as nvidia-smi does."


def _notes(inventory: Inventory) -> Iterator[str]:
    slots = inventory.slots
    if any(slot.gpu.task_manager_index is not None for slot in slots):
        yield "Task Manager's numbers are likely, not certain: they are inferred from PCI positions. Check the names."
    elif _other_adapters(inventory) and slots:
        yield "Task Manager counts every adapter in a numbering of its own: go by the names there."
    if any(slot.partitioned for slot in slots):
        yield "A GPU is split by MIG. `nvidia-smi -L` lists its instances."
    usable = [slot for slot in slots if slot.granted and slot.position is not None and slot.gpu.index is not None]
    if len(usable) > 1:
        index = max(usable, key=lambda slot: slot.free_bytes or 0).gpu.index
        yield f"To choose by nvidia-smi's number: gpuwhy run --gpu {index} train.py, or gpuwhy.use_gpu({index})"
