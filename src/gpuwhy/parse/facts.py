"""Every parser, applied to one text."""

from __future__ import annotations

from dataclasses import replace

from gpuwhy.facts import Facts
from gpuwhy.facts.logs import Logs
from gpuwhy.facts.machine import Machine
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.parse import accelerate, install, machine, smi, steps, variables
from gpuwhy.parse.errors import symptoms_of
from gpuwhy.parse.paste import Paste
from gpuwhy.parse.squeezed import Squeezed

DEVICES_UNAVAILABLE = 46  # what CUDA answers on a GPU whose compute mode forbids it


def facts_of(paste: Paste, original: str) -> Facts:
    sheet = smi.read(paste)
    computer = machine.read(paste, tuple(sheet.gpus.values()), sheet.count, original)
    symptoms = [_in_context(symptom, computer) for symptom in symptoms_of(Squeezed(paste.text))]
    if sheet.gpus and all(gpu.compute_mode == "prohibited" for gpu in sheet.gpus.values()):
        symptoms.append(Symptom("cuda-init-failed", paste.quotes["samples"][0], {"code": DEVICES_UNAVAILABLE}))
    return Facts(
        machine=computer,
        install=install.read(paste),
        launch=replace(variables.read(paste), accelerate=accelerate.read(paste)),
        symptoms=tuple(symptoms),
        logs=Logs(tuple(sheet.traces), steps.read(paste)),
        quotes=quotes_of(paste),
    )


def _in_context(symptom: Symptom, computer: Machine) -> Symptom:
    """CUDA's runtime calls a driver "insufficient" also when there is none at all."""
    no_gpu = computer.system == "macos" or (computer.gpus is not None and not computer.nvidia)
    if symptom.kind == "driver-too-old" and not symptom.details and (no_gpu or computer.container_gpus is False):
        return replace(symptom, kind="no-driver", details={"by": "torch"})
    return symptom


def quotes_of(paste: Paste) -> dict[str, tuple[str, ...]]:
    return {topic: tuple(lines) for topic, lines in paste.quotes.items()}
