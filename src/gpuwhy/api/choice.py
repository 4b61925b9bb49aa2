"""`gpuwhy.use_gpu` and `gpuwhy.pin_trainer`."""

from __future__ import annotations

import multiprocessing
import os
import sys
import warnings
from dataclasses import replace
from typing import Any, Sequence

from gpuwhy import frameworks
from gpuwhy.actions import claims
from gpuwhy.actions import spec as specs
from gpuwhy.actions.choose import Choice, choose
from gpuwhy.collect import inventory as inventories
from gpuwhy.collect import own_cuda
from gpuwhy.errors import GpuwhyError
from gpuwhy.facts.inventory import Inventory, Slot
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.probe.names import CHOICE_VARIABLE
from gpuwhy.render.streams import say

# What these variables were before an earlier call set them, and what it set them to. A later call may choose afresh.
_replaced: dict[str, tuple[str | None, str]] = {}
_made: dict[str, Choice] = {}  # the last choice, by its spec


@claims.undone_by_error()
def use_gpu(spec: object) -> None:
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        return  # a spawned worker imports the script again, and has inherited the choice
    if os.environ.get(CHOICE_VARIABLE):
        say(f"--gpu overrides the job's own use_gpu({spec!r}).")
        return
    if os.environ.get("LOCAL_WORLD_SIZE", "1") != "1" and specs.text_of(spec).lower().startswith("free"):
        raise GpuwhyError(
            "each process of this job would find other GPUs free. Choose once for all of them: "
            f"gpuwhy run --gpu free:{os.environ['LOCAL_WORLD_SIZE']} -- COMMAND"
        )
    environ = _environ_before()
    inventory, started = inventories.take(environ), own_cuda.gpus()
    # A cell that is run again must not find that its own work has made the GPU busy.
    again = _made.get(specs.text_of(spec)) if started else None
    choice = again or choose(spec, _numbered_as(started, inventory) if started else inventory, environ)
    usable = any(slot.position is not None for slot in inventory.slots)
    if usable and started is not None and started != tuple(slot.gpu.uuid for slot in choice.slots):
        raise GpuwhyError(_too_late(spec, choice, started))
    _set(choice, environ)
    _made.clear()
    _made[specs.text_of(spec)] = choice
    say(str(choice))


def _environ_before() -> dict[str, str]:
    environ = dict(os.environ)
    for name, (before, ours) in _replaced.items():
        if environ.get(name) == ours:
            del environ[name]
            environ.update({} if before is None else {name: before})
    return environ


def _numbered_as(started: Sequence[str | None], inventory: Inventory) -> Inventory:
    numbers = {uuid: number for number, uuid in enumerate(started)}
    slots = [replace(slot, gpu=replace(slot.gpu, cuda_index=numbers.get(slot.gpu.uuid))) for slot in inventory.slots]
    return replace(inventory, slots=tuple(slots))


def _set(choice: Choice, before: dict[str, str]) -> None:
    _replaced.update({name: (before.get(name), value) for name, value in choice.variables.items()})
    choice.apply()
    count = getattr(getattr(sys.modules.get("torch"), "cuda", None), "device_count", None)
    getattr(count, "cache_clear", lambda: None)()  # torch 1.13 to 2.3 keep their first answer


def _too_late(spec: object, choice: Choice, started: Sequence[str | None]) -> str:
    lines = [
        "CUDA has already started in this process, and reads its choice of GPUs only once. Even "
        "torch.cuda.is_available() starts it, and so does importing some libraries.",
        f"Restart the kernel, or Python, and call gpuwhy.use_gpu({spec!r}) before any other import.",
    ]
    slot = choice.slots[0]
    if len(choice.slots) == 1 and slot.gpu.uuid in started:
        number = started.index(slot.gpu.uuid)
        lines.append(f"Or go on without a restart. Here {specs.label(slot)} is cuda:{number}:")
        loaded = [known for known in frameworks.FRAMEWORKS if any(name in sys.modules for name in known.packages[:2])]
        index = repr(slot.gpu.uuid) if slot.gpu.index is None else slot.gpu.index
        for known in (*loaded, frameworks.PLAIN):
            lines.append(f"  {known.name}: {known.one_gpu.format(n=number, index=index)}")
    return "\n".join(lines)


@claims.undone_by_error()
def pin_trainer(arguments: Any, spec: object) -> None:
    _check_arguments(arguments)
    torch, environ = sys.modules["torch"], _environ_before()
    started = own_cuda.gpus() or ()
    choice = choose(spec, _numbered_as(started, inventories.take(environ)), environ)
    slot = _the_one(spec, choice)
    device = torch.device("cuda", slot.gpu.cuda_index)
    state = sys.modules["accelerate.state"]
    if state.AcceleratorState._shared_state and (arguments.n_gpu, arguments.device) != (1, device):
        warnings.warn("A Trainer that was made before pin_trainer is not pinned: make it again.", stacklevel=4)
    torch.cuda.set_device(device)
    # Transformers has no option for either. It caches its device under the first name, and used to under the second.
    cached = [name for name in ("_setup_devices", "__cached__setup_devices") if name in vars(arguments)]
    vars(arguments).update(dict.fromkeys(cached, device), _n_gpu=1)
    for shared in (state.PartialState._shared_state, state.AcceleratorState._shared_state):
        shared.update({"device": device} if shared else {})
    if (arguments.n_gpu, arguments.device) != (1, device):
        raise GpuwhyError(f"this Transformers cannot be pinned. Restart, and call gpuwhy.use_gpu({spec!r}) first.")
    say(f"Trainer will use {specs.label(slot)}, which is {device}.")


def _check_arguments(arguments: Any) -> None:
    kind = getattr(sys.modules.get("transformers.training_args"), "TrainingArguments", None)
    if kind is None or not isinstance(arguments, kind):
        raise GpuwhyError(
            f"pin_trainer takes Transformers' TrainingArguments, before the Trainer is made, and was given "
            f"{type(arguments).__name__}. For another framework, call gpuwhy.use_gpu(spec)."
        )
    if arguments.device.type != "cuda":
        raise GpuwhyError(f"these arguments train on {arguments.device}. Drop use_cpu=True, or ask gpuwhy.check() why.")
    if arguments.parallel_mode.value not in ("not_parallel", "not_distributed"):
        raise GpuwhyError("a launcher gave each process of this job its GPU. Choose them with: gpuwhy run --gpu SPEC")


def _the_one(spec: object, choice: Choice) -> Slot:
    slot = choice.slots[0]
    if len(choice.slots) > 1:
        raise GpuwhyError(f"pin_trainer takes one GPU, and {spec!r} names {len(choice.slots)}.")
    if slot.gpu.cuda_index is None:
        raise GpuwhyError(
            f"{specs.label(slot)} was hidden by {VISIBLE_DEVICES} when CUDA started in this process. Restart the "
            f"kernel, or Python, and call gpuwhy.use_gpu({spec!r}) before any other import."
        )
    return slot
