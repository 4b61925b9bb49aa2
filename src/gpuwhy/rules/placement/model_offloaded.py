from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import Rule

DOC = """\
With `device_map="auto"`, the weights that do not fit in the GPU's free memory are left in RAM or on disk and fetched
on every forward pass. That is many times slower, and such a model cannot be moved; a quantised one refuses to load.

Load it in 16 or 4 bits, free the GPU, or take a smaller model. `model.hf_device_map` shows where each part is."""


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
        f"The model did not fit in the GPU's free memory, so device_map left part of it {place}, {outcome}.",
        (symptom.quote,),
        symptom.location,
        Fix(
            "Close what else holds the GPU, including an earlier copy of the model in the same notebook. Load the "
            "weights in 16 bits (torch_dtype=torch.float16) or, if they already are, in 4 "
            "(quantization_config=BitsAndBytesConfig(load_in_4bit=True)). Failing that, it takes a smaller model or "
            "a larger GPU."
        ),
    )


RULE = Rule("model-offloaded", "Part of the model was left off the GPU", DOC, check, explains=("model-on-cpu",))
