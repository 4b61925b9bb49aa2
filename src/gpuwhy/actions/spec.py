"""Reads a user's name for GPUs: an index, a list, a UUID, part of a name, `free` or `free:N`."""

from __future__ import annotations

import re
from typing import Sequence

from gpuwhy.facts.inventory import Slot

FORMS = "Name a GPU by nvidia-smi's index, its UUID or part of its name; several with commas; or say free or free:N."
_SHORTEST_MODEL_NUMBER = 3  # "4090" is part of a name, and "10" is no part of "A100"


class NoChoiceError(Exception):
    """No GPU fits the spec. The message is one sentence, printed before the list of GPUs."""


def text_of(spec: object) -> str:
    """Python callers may give a number, a torch.device or a list of any of these."""
    parts = spec if isinstance(spec, (list, tuple, range)) else [spec]
    return ",".join(map(str, parts)).strip().strip("[]\"'").strip()


def free_count(text: str) -> int | None:
    """None for a spec that names its GPUs."""
    match = re.fullmatch(r"free(?:\s*:\s*(.*))?", text, re.IGNORECASE | re.DOTALL)
    if not match:
        return None
    if match[1] is not None and not re.fullmatch(r"[1-9][0-9]{0,3}", match[1]):
        raise NoChoiceError(f"{text!r} needs a whole number above 0 after the colon, as in free:2.")
    return int(match[1] or 1)


def named(text: str, slots: Sequence[Slot]) -> list[Slot]:
    chosen = [_one(entry.strip(), slots) for entry in text.split(",")]
    for slot in chosen:
        if chosen.count(slot) > 1:
            raise NoChoiceError(f"{text!r} names {label(slot)} twice.")
    return chosen


def label(slot: Slot) -> str:
    gpu = slot.gpu
    return f"the {gpu.name or 'GPU'}" if gpu.index is None else f"GPU {gpu.index} ({gpu.name or 'unnamed'})"


def _one(entry: str, slots: Sequence[Slot]) -> Slot:
    matches = _matches(entry, slots) if entry else []
    matches = [slot for slot in matches if slot.granted] or matches
    if not matches:
        raise NoChoiceError(f"{entry!r} matches no GPU.")
    if len(matches) > 1:
        raise NoChoiceError(f"{entry!r} matches {len(matches)} GPUs.")
    return matches[0]


def _matches(entry: str, slots: Sequence[Slot]) -> list[Slot]:
    entry = entry.lower()
    number = re.fullmatch(r"(cuda:|gpu ?)?([0-9]{1,9})", entry)
    if number and number[1] == "cuda:":
        return [slot for slot in slots if slot.gpu.cuda_index == int(number[2])]
    if number and (number[1] or len(entry) < _SHORTEST_MODEL_NUMBER):
        return [slot for slot in slots if slot.gpu.index == int(number[2])]
    if re.fullmatch(r"gpu-[0-9a-f-]+|[0-9a-f]{8}[0-9a-f-]*", entry):  # torch prints a UUID without its "GPU-"
        prefix = entry if entry.startswith("gpu-") else f"gpu-{entry}"
        return [slot for slot in slots if (slot.gpu.uuid or "").lower().startswith(prefix)]
    return _by_name(entry, slots)


def _by_name(entry: str, slots: Sequence[Slot]) -> list[Slot]:
    """Whole words come first, so that "A10" can be named beside an A100."""
    letters = re.findall(r"[^\W_]", entry)
    if not letters or (re.fullmatch(r"[-+.\d\s;]+", entry) and not entry.isdigit()):
        return []
    loose = r"[\W_]*".join(letters)
    for pattern in (rf"(?<![a-z0-9]){loose}(?![a-z0-9])", loose):
        found = [slot for slot in slots if re.search(pattern, (slot.gpu.name or "").lower())]
        if found:
            return found
    return []
