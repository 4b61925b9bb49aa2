from __future__ import annotations

from gpuwhy.advice.placement.gpu_choice import one_gpu_for_trainer
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.rule import Rule

DOC = """\
Started with plain `python`, Transformers' Trainer takes every GPU through `nn.DataParallel`, which is slow and
multiplies the batch size. Show it one GPU with `CUDA_VISIBLE_DEVICES`, or use them all with `torchrun`."""


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("data-parallel")
    if not symptom or symptom.details.get("by") != "trainer" or facts.symptom("gpu-out-of-memory"):
        return None
    count = symptom.details.get("gpus")
    gpus = f"all {count} GPUs" if count else "every visible GPU"
    return Finding(
        RULE.id,
        "warning",
        "measured",
        f"Trainer took {gpus} through DataParallel, which multiplies the batch size by their number.",
        (symptom.quote,),
        symptom.location,
        one_gpu_for_trainer(facts, count).as_fix(facts),
    )


RULE = Rule("implicit-data-parallel", "Trainer quietly takes every GPU", DOC, check)
