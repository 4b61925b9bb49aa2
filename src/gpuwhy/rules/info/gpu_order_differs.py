from __future__ import annotations

from gpuwhy import shell
from gpuwhy.derive.gpus import mask_of
from gpuwhy.facts import Facts
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import Rule

DOC = """\
nvidia-smi numbers GPUs by slot. CUDA puts the fastest first, and counts only the visible ones. \
CUDA_DEVICE_ORDER=PCI_BUS_ID gives both the same order."""


def check(facts: Facts) -> Finding | None:
    visible = [gpu for gpu in facts.machine.nvidia if gpu.cuda_index is not None and gpu.index is not None]
    visible.sort(key=lambda gpu: gpu.cuda_index or 0)
    if all(gpu.index == gpu.cuda_index for gpu in visible):
        return None
    evidence = tuple(
        f"cuda:{gpu.cuda_index} is nvidia-smi's GPU {gpu.index}, the {gpu.name or 'GPU'}." for gpu in visible
    )
    mask = mask_of(facts)
    if mask and all(
        entry in (str(gpu.index), gpu.uuid) or not entry.isdigit() for entry, gpu in zip(mask.selected, visible)
    ):
        summary = f"The GPUs that {VISIBLE_DEVICES} chooses are numbered from cuda:0 again."
        return Finding(RULE.id, "info", "measured", summary, evidence, key_evidence=len(evidence))
    command = shell.set_variable("CUDA_DEVICE_ORDER", "PCI_BUS_ID", shell.shell_of(facts.machine))
    fix = Fix("CUDA puts the fastest GPU first. To count as nvidia-smi does:", (command,))
    return Finding(
        RULE.id,
        "info",
        "measured",
        "PyTorch and nvidia-smi number the GPUs differently.",
        evidence,
        fix=fix,
        key_evidence=len(evidence),
    )


RULE = Rule("gpu-order-differs", "cuda:0 is not nvidia-smi's GPU 0", DOC, check)
