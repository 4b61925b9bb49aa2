from __future__ import annotations

from typing import Any, Mapping

from gpuwhy.facts import Facts
from gpuwhy.facts.job import LeftOnCpu
from gpuwhy.report import Edit, Finding, Fix
from gpuwhy.rules.rule import Rule

DOC = """\
One operation was given tensors on two devices. PyTorch never moves them by itself.

`model.to(device)` moves parameters and registered buffers, in place. It misses a tensor kept as a plain attribute and
layers kept in a Python list. `tensor.to(device)` returns a new tensor, so its result must be assigned. A tensor made
inside `forward` starts on the CPU unless it is given `device=`."""

_BY_SIDE = {
    "input": (
        "The model is on the GPU, but its input is on the CPU.",
        "Move each batch, and keep the result: x = x.to(device). A bare x.to(device) changes nothing. A tensor made "
        "inside forward needs device=x.device.",
    ),
    "weights": (
        "The input is on the GPU, but a layer's weights are on the CPU.",
        "Call model.to(device) after the last layer is added or replaced. It misses layers that are kept in a plain "
        "list or dict (use nn.ModuleList or nn.ModuleDict) and layers made inside forward.",
    ),
    "indexed": (
        "A tensor on the CPU is indexed with a tensor on the GPU.",
        "Move the indexed tensor to the GPU, table.to(index.device)[index], or the index to the CPU, "
        "table[index.cpu()].",
    ),
}
_NUMPY = (
    "A tensor on the GPU was handed to NumPy, which reads only the CPU's memory.",
    "Copy it first: tensor.detach().cpu().numpy(). For a single number, tensor.item().",
)
_TWO_GPUS = (
    "Move one tensor to the other's GPU: b = b.to(a.device). Do not name a GPU inside the model, and do not "
    "combine device_map with .to() or DataParallel. If the model fits on one GPU, show the job only that one with "
    "CUDA_VISIBLE_DEVICES."
)
_GENERAL = (
    "Print .device of each tensor on the failing line, and move the odd one: b = b.to(a.device). Usually it was made "
    "without device=, is a plain attribute of the model (use register_buffer), or the result of its .to() was "
    "dropped."
)


def _wording(details: Mapping[str, Any]) -> tuple[str, str]:
    if details.get("numpy"):
        return _NUMPY
    if details.get("on_cpu") in _BY_SIDE:
        return _BY_SIDE[details["on_cpu"]]
    devices = details.get("devices", ())
    summary = f"One operation was given tensors on two devices{': ' if devices else ''}{' and '.join(devices)}."
    return summary, _TWO_GPUS if devices and all("cuda" in device for device in devices) else _GENERAL


def _about(left_on_cpu: LeftOnCpu) -> tuple[str, Fix]:
    name, place = left_on_cpu.name, left_on_cpu.location
    field, code = name.rpartition(".")[2], (place and place.code) or ""
    value = code.partition("=")[2].strip() if _is_whole(code) and "=" in code else "..."
    if left_on_cpu.why in ("module-list", "module-dict"):
        holder = "ModuleList" if left_on_cpu.why == "module-list" else "ModuleDict"
        plain = holder[6:].lower()
        return (
            f"The layers in {name} are on the CPU: .to() does not look inside a plain Python {plain}.",
            Fix("The optimizer misses them too.", edits=(Edit(place, f"{name} = torch.nn.{holder}({value})"),)),
        )
    if left_on_cpu.why == "attribute":
        edit = Edit(place, f'self.register_buffer("{field}", {value}, persistent=False)')
        return (
            f"{name} is on the CPU: it is a plain attribute, and .to() moves only parameters and buffers.",
            Fix("Register it as a buffer, or as an nn.Parameter if it is to be learned.", edits=(edit,)),
        )
    if left_on_cpu.why == "discarded":
        return (
            f"{name} is on the CPU: the result of its .to() was thrown away.",
            Fix("A tensor's .to() returns a new tensor. Keep it.", edits=(Edit(place, f"{name} = {code}"),)),
        )
    if left_on_cpu.why == "layer":
        return f"The weights of {name} are on the CPU, but its input is on the GPU.", Fix(_BY_SIDE["weights"][1])
    return (
        f"{name} is on the CPU: nothing moved it to the GPU.",
        Fix(f"Move it before it is used, {name} = {name}.to(device), or make it there with device=."),
    )


def _is_whole(statement: str) -> bool:
    return "#" not in statement and sum(map(statement.count, "([{")) == sum(map(statement.count, ")]}"))


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("mixed-devices")
    if not symptom:
        return None
    left_on_cpu = facts.job and facts.job.crash and facts.job.crash.left_on_cpu
    if left_on_cpu:
        summary, fix = _about(left_on_cpu)
        origin = (
            (f"It comes from {left_on_cpu.location}: `{left_on_cpu.location.code}`",) if left_on_cpu.location else ()
        )
        data = {"tensor": left_on_cpu.name, "reason": left_on_cpu.why}
        return Finding(RULE.id, "error", "measured", summary, (symptom.quote, *origin), symptom.location, fix, data)
    summary, advice = _wording(symptom.details)
    return Finding(RULE.id, "error", "measured", summary, (symptom.quote,), symptom.location, Fix(advice))


RULE = Rule("device-mismatch", "Tensors on different devices meet", DOC, check, explains=("model-on-cpu",))
