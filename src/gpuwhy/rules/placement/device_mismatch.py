from __future__ import annotations

from typing import Any, Mapping

from gpuwhy.advice.own_code import fix_for
from gpuwhy.advice.placement import same_device
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.rule import Rule

DOC = """\
One operation was given tensors on two devices. `model.to(device)` misses plain attributes and layers in a Python
list. `tensor.to(device)` returns a new tensor, which must be assigned. A tensor made inside `forward` needs
`device=`."""

# By what torch's message says is on the CPU.
_BY_SIDE = {
    "input": "The model is on the GPU, but its input is on the CPU.",
    "weights": "The input is on the GPU, but a layer's weights are on the CPU.",
    "indexed": "A tensor on the CPU is indexed with a tensor on the GPU.",
}
# By why the probe found it there.
_BY_REASON = {
    "module-list": "The layers in {} are on the CPU: .to() does not look inside a plain Python list.",
    "module-dict": "The layers in {} are on the CPU: .to() does not look inside a plain Python dict.",
    "attribute": "{} is on the CPU: it is a plain attribute, and .to() moves only parameters and buffers.",
    "discarded": "{} is on the CPU: the result of its .to() was thrown away.",
    "layer": "The weights of {} are on the CPU, but its input is on the GPU.",
    "never-moved": "{} is on the CPU: nothing moved it to the GPU.",
}


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("mixed-devices")
    if not symptom:
        return None
    left = facts.job and facts.job.crash and facts.job.crash.left_on_cpu
    if not left:
        summary, fix = (
            _summary(symptom.details),
            fix_for(facts, same_device.from_message(symptom.details), in_code=True),
        )
        return Finding(RULE.id, "error", "measured", summary, (symptom.quote,), symptom.location, fix, key_evidence=0)
    fix = fix_for(facts, same_device.for_tensor(left), in_code=True)
    origin = (f"It comes from {left.location}: `{left.location.code}`",) if left.location else ()
    return Finding(
        RULE.id,
        "error",
        "measured",
        _BY_REASON[left.why].format(left.name),
        (*origin, symptom.quote),
        symptom.location,
        fix,
        {"tensor": left.name, "reason": left.why},
        key_evidence=0 if any(edit.location for edit in fix.edits) else len(origin),
    )


def _summary(details: Mapping[str, Any]) -> str:
    if details.get("numpy"):
        return "A tensor on the GPU was handed to NumPy, which reads only the CPU's memory."
    devices = details.get("devices", ())
    general = f"One operation was given tensors on two devices{': ' if devices else ''}{' and '.join(devices)}."
    return _BY_SIDE.get(details.get("on_cpu", ""), general)


RULE = Rule("device-mismatch", "Tensors are on different devices", DOC, check, explains=("model-on-cpu",))
