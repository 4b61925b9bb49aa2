from __future__ import annotations

import re

from gpuwhy.facts import Facts
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.report import Edit, Finding, Fix
from gpuwhy.rules.placement import ranks_share_gpu
from gpuwhy.rules.rule import Rule
from gpuwhy.units import counted

DOC = """\
The job asked for a GPU number that it does not have.

A process numbers the GPUs that it can see from 0, whatever nvidia-smi calls them. With `CUDA_VISIBLE_DEVICES=3`, or
one GPU granted by Slurm, that GPU is `cuda:0` and there is no `cuda:3`. A launcher that starts more processes than
there are GPUs fails in the same way, and so does a checkpoint saved from a GPU that this machine lacks."""


def _listed(facts: Facts) -> list[str]:
    setting = facts.launch.variables.get(VISIBLE_DEVICES)
    return setting.value.split(",") if setting and re.fullmatch(r"\d{1,3}(,\d{1,3})*", setting.value) else []


def _count(facts: Facts, symptom: Symptom) -> int | None:
    torch = facts.install.torch
    known = (symptom.details.get("count"), torch and torch.device_count, len(_listed(facts)), facts.machine.gpu_count)
    count = next((count for count in known if count), None)
    return None if count and symptom.details.get("index", count) < count else count


def _fix(symptom: Symptom, count: int | None) -> Fix:
    if symptom.details.get("checkpoint"):
        return Fix(
            "The checkpoint remembers the GPU that it was saved from. Load it onto the CPU, then move the model.",
            edits=(Edit(None, 'torch.load(path, map_location="cpu")'),),
        )
    valid = "cuda:0" if count == 1 else f"cuda:0 to cuda:{count - 1}" if count else "a number below device_count()"
    return Fix(
        f"Use {valid}. Under a launcher, start no more processes than there are visible GPUs (--nproc_per_node, "
        "--num_processes, devices=).",
        () if count else ('python -c "import torch; print(torch.cuda.device_count())"',),
    )


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("invalid-ordinal")
    if not symptom or (symptom.details.get("duplicate") and facts.group):
        return None
    if symptom.details.get("duplicate"):
        return ranks_share_gpu.refusal(RULE.id, symptom, ranks_share_gpu.ANY_REMEDY)
    index, count, listed = symptom.details.get("index"), _count(facts, symptom), _listed(facts)
    asked = "a GPU number that it does not have" if index is None else f"cuda:{index}"
    seen = f"it sees only {counted(count, 'GPU')}" if count else None if index is None else "it sees no such GPU"
    evidence = [symptom.quote]
    if listed and listed != [str(number) for number in range(len(listed))]:
        names = ", ".join(f"GPU {entry} is cuda:{number}" for number, entry in enumerate(listed))
        evidence.append(f"{VISIBLE_DEVICES}={','.join(listed)} numbers the GPUs again from 0: {names}.")
    return Finding(
        RULE.id,
        "error",
        "measured",
        f"The job asks for {asked}" + (f"{':' if index is None else ', but'} {seen}." if seen else "."),
        tuple(evidence),
        symptom.location,
        _fix(symptom, count),
        {key: value for key, value in (("index", index), ("count", count)) if value is not None},
    )


RULE = Rule("invalid-device-index", "The job asks for a GPU number that it does not have", DOC, check)
