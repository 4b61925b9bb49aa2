from __future__ import annotations

import re

from gpuwhy.advice.own_code import fix_for
from gpuwhy.advice.placement import gpu_choice
from gpuwhy.facts import Facts
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.report import Finding
from gpuwhy.rules.placement import ranks_share_gpu
from gpuwhy.rules.rule import Rule
from gpuwhy.units import counted

DOC = """\
A process numbers its visible GPUs from 0: with `CUDA_VISIBLE_DEVICES=3`, that GPU is `cuda:0`. The same error comes
from more processes than GPUs, or a checkpoint saved on a GPU that this machine lacks."""


def _listed(facts: Facts) -> list[str]:
    setting = facts.launch.variables.get(VISIBLE_DEVICES)
    return setting.value.split(",") if setting and re.fullmatch(r"\d{1,3}(,\d{1,3})*", setting.value) else []


def _count(facts: Facts, symptom: Symptom) -> int | None:
    torch = facts.install.torch
    known = (symptom.details.get("count"), torch and torch.device_count, len(_listed(facts)), facts.machine.gpu_count)
    count = next((count for count in known if count), None)
    return None if count and symptom.details.get("index", count) < count else count


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("invalid-ordinal")
    if not symptom or (symptom.details.get("duplicate") and facts.group):
        return None
    if symptom.details.get("duplicate"):
        return ranks_share_gpu.refusal(RULE.id, symptom, fix_for(facts, gpu_choice.ONE_RANK_PER_GPU))
    index, count, listed = symptom.details.get("index"), _count(facts, symptom), _listed(facts)
    asked = "a GPU number that it does not have" if index is None else f"cuda:{index}"
    seen = f"it sees only {counted(count, 'GPU')}" if count else None if index is None else "it sees no such GPU"
    evidence = []
    alone = bool(facts.job and facts.job.rank is None and not facts.group)
    remedy = gpu_choice.LOAD_ONTO_CPU if symptom.details.get("checkpoint") else gpu_choice.valid_index(count, alone)
    if listed and listed != [str(number) for number in range(len(listed))]:
        names = ", ".join(f"GPU {entry} is cuda:{number}" for number, entry in enumerate(listed))
        evidence.append(f"{VISIBLE_DEVICES}={','.join(listed)} numbers the GPUs again from 0: {names}.")
    return Finding(
        RULE.id,
        "error",
        "measured",
        f"The job asks for {asked}" + (f"{':' if index is None else ', but'} {seen}." if seen else "."),
        (*evidence, symptom.quote),
        symptom.location,
        fix_for(facts, remedy),
        {key: value for key, value in (("index", index), ("count", count)) if value is not None},
        key_evidence=len(evidence),
    )


RULE = Rule("invalid-device-index", "The job asks for a GPU number that it does not have", DOC, check)
