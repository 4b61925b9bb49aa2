"""Remedies for an operation whose tensors are on different devices."""

from __future__ import annotations

from typing import Any, Mapping

from gpuwhy.advice.remedy import Remedy
from gpuwhy.facts.job import LeftOnCpu
from gpuwhy.report import Edit

# By what is on the CPU.
_BY_SIDE = {
    "input": Remedy(
        "Move each batch, and keep the result.",
        edits=(Edit(None, "x = x.to(device)"),),
        alternatives=("A tensor made inside forward needs `device=x.device`.",),
    ),
    "weights": Remedy(
        "Call `model.to(device)` after the last layer is added, and keep no layers in a plain list or dict.",
        alternatives=("Use nn.ModuleList or nn.ModuleDict for those. Layers made inside forward are missed too.",),
    ),
    "indexed": Remedy(
        "Move the indexed tensor to the GPU.",
        edits=(Edit(None, "table.to(index.device)[index]"),),
        alternatives=("Or move the index to the CPU: `table[index.cpu()]`.",),
    ),
}
_NUMPY = Remedy(
    "Copy it to the CPU first.",
    edits=(Edit(None, "tensor.detach().cpu().numpy()"),),
    alternatives=("For a single number, use tensor.item().",),
)
_MOVE_ONE = (Edit(None, "b = b.to(a.device)"),)
_TWO_GPUS = Remedy(
    "Move one tensor to the other's GPU.",
    edits=_MOVE_ONE,
    alternatives=(
        "If the model fits on one GPU, show the job only that one with CUDA_VISIBLE_DEVICES.",
        "Do not name a GPU inside the model, and do not combine device_map with .to() or DataParallel.",
    ),
)
_GENERAL = Remedy(
    "Print .device of each tensor on the failing line, and move the odd one.",
    edits=_MOVE_ONE,
    alternatives=(
        "Usually it was made without device=, is a plain attribute of the model (use register_buffer), or the result "
        "of its .to() was dropped.",
    ),
)


def from_message(details: Mapping[str, Any]) -> Remedy:
    """`details` are those of the symptom "mixed-devices"."""
    if details.get("numpy"):
        return _NUMPY
    devices = details.get("devices", ())
    two_gpus = devices and all("cuda" in device for device in devices)
    return _BY_SIDE.get(details.get("on_cpu", ""), _TWO_GPUS if two_gpus else _GENERAL)


def for_tensor(left: LeftOnCpu) -> Remedy:
    name, place = left.name, left.location
    code = (place and place.code) or ""
    value = code.partition("=")[2].strip() if _is_whole(code) and "=" in code else "..."
    if left.why in ("module-list", "module-dict"):
        holder = "ModuleList" if left.why == "module-list" else "ModuleDict"
        edit = Edit(place, f"{name} = torch.nn.{holder}({value})")
        return Remedy(f"Keep them in a {holder}, so that .to() and the optimizer find them.", edits=(edit,))
    if left.why == "attribute":
        edit = Edit(place, f'self.register_buffer("{name.rpartition(".")[2]}", {value}, persistent=False)')
        return Remedy("Register it as a buffer, or as an nn.Parameter if it is to be learned.", edits=(edit,))
    if left.why == "discarded":
        return Remedy("A tensor's .to() returns a new tensor: keep it.", edits=(Edit(place, f"{name} = {code}"),))
    if left.why == "layer":
        return _BY_SIDE["weights"]
    return Remedy("Move it before it is used.", edits=(Edit(None, f"{name} = {name}.to(device)"),))


def _is_whole(statement: str) -> bool:
    return "#" not in statement and sum(map(statement.count, "([{")) == sum(map(statement.count, ")]}"))
