"""`model-on-cpu`, where a framework's own log says so."""

from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.report import Edit, Finding, Fix

_FIXES = {
    "lightning": Fix(
        "Ask for the GPU where the Trainer is made, or in the option that your script passes on to it.",
        edits=(Edit(None, 'Trainer(..., accelerator="gpu", devices=1)'),),
    ),
    "pipeline": Fix("Give the pipeline a device.", edits=(Edit(None, "pipeline(..., device=0)"),)),
    "accelerate": Fix(
        "Look for what sends Accelerate to the CPU: cpu=True or --cpu, or use_cpu or gpu_ids in its config. Give the "
        "output of this command to gpuwhy explain.",
        ("accelerate env",),
    ),
    "ultralytics": Fix("Pass device=0 to train(), predict() or the yolo command."),
    "script": Fix('Find the option or the line that picks the device, and make it "cuda".'),
}


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("on-cpu")
    if not symptom:
        return None
    torch = facts.install.torch
    usable = symptom.details.get("gpu_available", torch.cuda_available if torch else None)
    if usable is False or not (usable or facts.machine.nvidia):
        return None
    fix = _FIXES.get(symptom.details["by"], _FIXES["script"])
    if usable:
        summary = "The model runs on the CPU, though PyTorch can use a GPU here."
        return Finding("model-on-cpu", "warning", "measured", summary, (symptom.quote,), fix=fix)
    summary = "The model runs on the CPU, though the machine has an NVIDIA GPU."
    first = "First see whether PyTorch can use the GPU at all, with `gpuwhy check`. If it can: "
    return Finding(
        "model-on-cpu",
        "warning",
        "likely",
        summary,
        (symptom.quote,),
        fix=Fix(first + fix.text, fix.commands, fix.edits),
    )
