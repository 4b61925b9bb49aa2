"""From a spec to GPUs, and to the variables that give a job exactly those."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from typing import Mapping, Sequence

from gpuwhy.actions import claims, spec
from gpuwhy.actions.spec import NoChoiceError, label
from gpuwhy.collect.inventory import BY_SLOT, take
from gpuwhy.errors import GpuwhyError
from gpuwhy.facts.inventory import Inventory, Slot
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.probe.names import CHOICE_VARIABLE
from gpuwhy.render import plain
from gpuwhy.report import Report
from gpuwhy.reports.check import gpu_list

# A GPU is not free when other processes hold this much of it, when this share is used in all, or when it is this busy.
OTHERS_BYTES, OTHERS_SHARE, USED_SHARE, BUSY = 1 << 30, 0.1, 0.5, 0.3
# Accelerate would take these over the GPUs that it is shown.
_OVERRULING = ("ACCELERATE_USE_CPU", "ACCELERATE_TORCH_DEVICE")


@dataclass(frozen=True)
class Choice:
    slots: tuple[Slot, ...]
    shared: bool = False  # `free` had to take a GPU that another job has chosen, and has yet to use

    @property
    def variables(self) -> dict[str, str]:
        """Numbers where CUDA has confirmed them, since torch 1.13, DeepSpeed and vLLM stumble over UUIDs."""
        numbered = all(slot.position is not None for slot in self.slots)
        names = [str(slot.position if numbered else slot.gpu.uuid) for slot in self.slots]
        return {**BY_SLOT, VISIBLE_DEVICES: ",".join(names)}

    def apply(self) -> None:
        os.environ.update(self.variables)
        for name in _OVERRULING:
            os.environ.pop(name, None)

    def __str__(self) -> str:
        gpus = ", ".join(f"{label(slot)} as cuda:{number}" for number, slot in enumerate(self.slots))
        return f"using {gpus}." + " Another job has chosen the same, and no other GPU is free." * self.shared


def choose(wanted: object, inventory: Inventory, environ: Mapping[str, str]) -> Choice:
    """The GPUs stay claimed until this process ends or chooses again."""
    text = spec.text_of(wanted)
    try:
        _check_machine(inventory, environ)
        count = spec.free_count(text)
        choice = _free(count, inventory) if count else Choice(tuple(spec.named(text, inventory.slots)))
        for slot in choice.slots:
            _check_gpu(slot, inventory)
    except NoChoiceError as error:
        raise GpuwhyError(_with_choices(str(error), inventory)) from None
    uuids = [slot.gpu.uuid or "" for slot in choice.slots]
    claims.keep_only(uuids)
    for uuid in uuids:
        claims.claim(uuid)
    return choice


def choose_for_job(wanted: str) -> Choice:
    """For the processes that this one starts. The probe enforces it in each of them."""
    choice = choose(wanted, take(os.environ), os.environ)
    choice.apply()
    os.environ[CHOICE_VARIABLE] = choice.variables[VISIBLE_DEVICES]
    return choice


def _check_machine(inventory: Inventory, environ: Mapping[str, str]) -> None:
    if not any(slot.gpu.uuid for slot in inventory.slots):
        raise GpuwhyError("there is no NVIDIA GPU to choose here. `gpuwhy check` says why.")
    if inventory.grantor and not any(slot.granted for slot in inventory.slots):
        remedy = " Ask for one with --gres=gpu:1." if inventory.grantor == "Slurm" else ""
        raise NoChoiceError(f"{inventory.grantor} granted this job no GPU.{remedy}")
    if inventory.grantor and "MIG-" in environ.get(VISIBLE_DEVICES, ""):
        raise NoChoiceError(f"{inventory.grantor} granted this job a MIG instance, so there is nothing to choose.")


def _check_gpu(slot: Slot, inventory: Inventory) -> None:
    if not slot.granted:
        raise NoChoiceError(f"{label(slot)} is not among the GPUs that {inventory.grantor} granted this job.")
    if slot.partitioned:
        raise NoChoiceError(f"{label(slot)} is split by MIG. Set {VISIBLE_DEVICES} to an instance of `nvidia-smi -L`.")
    if not _within_reach(slot, inventory):
        raise NoChoiceError(f"CUDA cannot use {label(slot)}. `gpuwhy check` says why.")


def _within_reach(slot: Slot, inventory: Inventory) -> bool:
    seen = slot.position is not None or all(other.position is None for other in inventory.slots)
    return seen and bool(slot.gpu.uuid) and slot.gpu.compute_mode != "prohibited"


def _free(count: int, inventory: Inventory) -> Choice:
    """Within what CUDA_VISIBLE_DEVICES shows, if it shows anything: someone may have set it to divide the machine."""
    granted = [slot for slot in inventory.slots if slot.granted]
    visible = [slot for slot in granted if slot.gpu.cuda_index is not None]
    candidates = granted if inventory.grantor else visible or granted
    free = [slot for slot in candidates if _is_free(slot) and _within_reach(slot, inventory)]
    if len(free) < count:
        among = f" of the {len(candidates)} that this job may use" if len(candidates) < len(inventory.slots) else ""
        found = f"only {len(free)} GPU{' is' if len(free) == 1 else 's are'}" if free else "no GPU is"
        raise NoChoiceError(f"{found} free{among}{f', and {count} were asked for' if free else ''}.")
    free.sort(key=lambda slot: (not claims.holds(slot.gpu.uuid), bool(_others(slot)), -(slot.free_bytes or 0)))
    won: list[Slot] = []
    for slot in free:
        won += [slot] if len(won) < count and claims.claim(slot.gpu.uuid or "") else []
    taken = [*won, *(slot for slot in free if slot not in won)][:count]
    return Choice(tuple(sorted(taken, key=inventory.slots.index)), shared=len(won) < count)


def _others(slot: Slot) -> Sequence[int]:
    return [tenant.memory_bytes or 0 for tenant in slot.tenants or () if tenant.pid != os.getpid()]


def _is_free(slot: Slot) -> bool:
    if slot.partitioned or (_others(slot) and slot.gpu.compute_mode == "exclusive"):
        return False
    own = [tenant.memory_bytes or 0 for tenant in slot.tenants or () if tenant.pid == os.getpid()]
    if (slot.busy or 0) >= BUSY and (_others(slot) or not own):
        return False
    total = slot.gpu.memory_bytes
    if not total or slot.free_bytes is None:  # a GPU that shares the computer's memory does not say
        return True
    # Windows lists every window too. USED_SHARE still counts those.
    jobs = [one for one in slot.tenants or () if sys.platform != "win32" or "python" in (one.name or "").lower()]
    taken = sum(one.memory_bytes or 0 for one in jobs if one.pid != os.getpid())
    crowded = taken > min(OTHERS_BYTES, OTHERS_SHARE * total)
    return not crowded and total - slot.free_bytes - sum(own) <= USED_SHARE * total


def _with_choices(problem: str, inventory: Inventory) -> str:
    rows = plain.table(Report("unknown", "", table=gpu_list.table_of(inventory)))
    return "\n".join([f"{problem} The GPUs here:", "", *(f"  {row}" for row in rows), "", spec.FORMS])
