"""What a text as a whole is about, and the facts that are left once each message is put down to its owner."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from gpuwhy.facts import Facts
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.knowledge.runtimes import PYTORCH, Runtime, named
from gpuwhy.parse import alarms
from gpuwhy.parse.owners import Owners
from gpuwhy.parse.paste import Paste


class Context(NamedTuple):
    runtime: Runtime | None  # None where the text is about PyTorch, or does not say
    alarm: alarms.Alarm | None


def attributed(facts: Facts, paste: Paste, original: str) -> tuple[Facts, Context]:
    owners = Owners(paste, original, facts.logs.steps is not None)
    alarm = alarms.read(paste, original, owners.shows_torch and owners.at_work in ([], [PYTORCH]))
    owned = [(_with_asker(symptom, owners), owners.of_symptom(symptom)) for symptom in facts.symptoms]
    torch = facts.install.torch
    subject = owners.subject(
        [owner for _, owner in owned],
        alarm.position if alarm and (alarm.failure or not owners.shows_torch) else None,
        facts.logs.steps is not None or (torch is not None and torch.cuda_available is False),
    )
    symptoms = tuple(filter(None, (_as_owned(symptom, owner, subject) for symptom, owner in owned)))
    if subject:  # which PyTorch is installed beside it, and what that sees, says nothing about it
        facts = replace(facts, install=replace(facts.install, torch=None, packages={}, torch_missing=False))
    return replace(facts, symptoms=symptoms), Context(named(subject) if subject else None, alarm)


def _with_asker(symptom: Symptom, owners: Owners) -> Symptom:
    """The loader's message names the file, but not the package that wants it."""
    if symptom.kind == "library-clash" and symptom.details.get("reason") == "missing" and not owners.is_proven(symptom):
        return replace(symptom, details={"asker": "unknown", **symptom.details})
    return symptom


def _as_owned(symptom: Symptom, owner: str | None, subject: str | None) -> Symptom | None:
    if owner in (None, PYTORCH):
        return symptom
    if symptom.kind == "library-clash" and symptom.details.get("reason") != "duplicate":
        return replace(symptom, kind="runtime-library", details={**symptom.details, "runtime": owner})
    return symptom if subject else None  # beside PyTorch's own trouble, it would be taken for more of that
