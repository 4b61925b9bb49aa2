"""The GPUs, their numbers and their users. The driver is asked in child processes, so CUDA stays unstarted here."""

from __future__ import annotations

import contextlib
from typing import Any, Mapping

import psutil

from gpuwhy.collect import driver, system
from gpuwhy.collect.counters import GpuCounters, GpuUse
from gpuwhy.collect.grant import grant_of
from gpuwhy.collect.machine import DRIVER_SECONDS, combine
from gpuwhy.collect.programs import may_use_cuda
from gpuwhy.facts.inventory import Inventory, Slot, Tenant
from gpuwhy.facts.launch import VISIBLE_DEVICES

BY_SLOT = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def take(environ: Mapping[str, str]) -> Inventory:
    unmasked = {**{name: value for name, value in environ.items() if name != VISIBLE_DEVICES}, **BY_SLOT}
    with contextlib.ExitStack() as running:
        children = [driver.ask_nvml(environ, DRIVER_SECONDS, with_use=True)]
        children += [driver.ask_cuda(variables, DRIVER_SECONDS) for variables in (environ, unmasked)]
        for child in children:
            running.callback(child.stop)
        described = system.describe(environ)
        nvml, here, by_slot = (child.answer() for child in children)
    machine = combine(described, nvml, here, masked=VISIBLE_DEVICES in environ)
    positions = {
        entry["uuid"]: number for number, entry in enumerate(by_slot.facts.get("devices", ())) if entry["uuid"]
    }
    uses = {entry["index"]: entry for entry in nvml.facts.get("gpus", ())}
    grantor, granted = grant_of(machine, environ)
    counted, slots = GpuCounters().read(machine.nvidia), []
    for gpu in machine.nvidia:
        use: Mapping[str, Any] = uses.get(gpu.index, {})
        listed = use.get("processes")
        tenants = None if listed is None else tuple(_tenant(pid, size, counted.get(gpu.index)) for pid, size in listed)
        position, partitioned = positions.get(gpu.uuid), use.get("partitioned", False)
        slots.append(Slot(gpu, use.get("free"), use.get("busy"), tenants, position, partitioned, gpu in granted))
    return Inventory(machine, tuple(slots), grantor)


def _tenant(pid: int, size: int | None, counted: GpuUse | None) -> Tenant:
    if size is None and counted and pid in counted.processes:
        size = counted.processes[pid].dedicated
    name = user = None
    with contextlib.suppress(psutil.Error, OSError):
        if may_use_cuda(pid):
            process = psutil.Process(pid)
            name = process.name()
            user = process.username()
    return Tenant(pid, size, name, user)
