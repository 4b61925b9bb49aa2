from __future__ import annotations

from gpuwhy.advice.memory.workload import OFFLOADED
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.rule import Rule

DOC = """\
With `device_map="auto"`, weights that do not fit in VRAM stay in RAM or on disk, which is many times slower. Load
them in 16 or 4 bits, or free the GPU. `model.hf_device_map` shows where each part is."""


def _has_no_gpu(facts: Facts) -> bool:
    """Without a usable GPU everything is left off it, and a smaller model would not change that."""
    torch = facts.install.torch
    if facts.symptom("not-compiled-with-cuda", "no-driver", "no-devices") or (torch and torch.cuda_available is False):
        return True
    return facts.machine.gpus is not None and not facts.machine.nvidia


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("offloaded")
    if not symptom or _has_no_gpu(facts):
        return None
    place = {"cpu": "in RAM", "disk": "on disk"}.get(symptom.details.get("to", ""), "in RAM or on disk")
    refused = symptom.details.get("refused")
    outcome = "which this job does not allow" if refused else "to be fetched on every pass"
    return Finding(
        RULE.id,
        "error" if refused else "warning",
        "measured",
        f"The model did not fit in the free VRAM, so device_map left part of it {place}, {outcome}.",
        (symptom.quote,),
        symptom.location,
        OFFLOADED.as_fix(facts),
        key_evidence=0,
    )


RULE = Rule("model-offloaded", "Part of the model was left off the GPU", DOC, check, explains=("model-on-cpu",))
