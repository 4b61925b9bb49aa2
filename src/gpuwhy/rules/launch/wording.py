"""Why a list of GPUs does not mean what it seems to."""

from __future__ import annotations

from gpuwhy.facts.machine import Machine
from gpuwhy.knowledge.visibility import Mask
from gpuwhy.units import counted


def shown(value: str) -> str:
    """The value with its edges visible, and its own quotes left as they are."""
    return f"`{value}`" if value else "empty"


def why(mask: Mask, machine: Machine) -> str:
    entry, count = mask.entry, machine.gpu_count or 0
    if mask.flaw == "out-of-range":
        numbers = "its number is 0" if count == 1 else f"their numbers are 0 to {count - 1}"
        return f"There is no GPU {entry}: this machine has {counted(count, 'GPU')}, and {numbers}."
    if mask.flaw == "no-such-uuid":
        return f"{entry} is not the UUID of exactly one GPU here. `nvidia-smi -L` lists them."
    if mask.flaw == "repeated":
        return f"GPU {entry} is named twice, and CUDA then refuses the whole list."
    if mask.flaw == "separator":
        return "Only commas separate the numbers: what follows another sign is ignored."
    if mask.flaw in ("empty", "off"):
        return "That value hides every GPU."
    if entry[:1] in "\"'\u201c\u2018":
        return "The quotes are part of the value, and CUDA stops reading at them. cmd.exe and .env files can keep them."
    if entry[:1] in "[(":
        return "The brackets are part of the value, and CUDA stops reading at them."
    if entry.lower() == "all":
        return "CUDA does not know the word 'all': it takes only numbers or UUIDs, separated by commas."
    return "CUDA takes only numbers or UUIDs, separated by commas, and stops reading at anything else."
