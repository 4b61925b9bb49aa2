from __future__ import annotations

from typing import Iterator

from gpuwhy.derive.compatibility import needs_other_build
from gpuwhy.derive.gpus import cuda_started, gpu_name, no_nvidia
from gpuwhy.facts import Facts
from gpuwhy.facts.machine import Gpu
from gpuwhy.facts.windows import WindowsUse, computing
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import Rule
from gpuwhy.units import size

DOC = """\
Task Manager's default graphs can read near 0% while CUDA keeps the GPU busy. It also numbers GPUs its own way: on a \
laptop, `cuda:0` is often its "GPU 1". gpuwhy infers those numbers, so check the name. For GPU utilization, trust \
nvidia-smi or `gpuwhy run`."""

SHOWN = "3d"  # the only one of the four usual graphs that can hold kernels
COUNTED = 0.5  # of the job's GPU utilization: where the engines show less, Windows misses its work
MOST_GPUS = 4
_SUMMARY = "Task Manager can show about 0% while CUDA keeps the GPU busy."
_ADVICE = "Read GPU-Util in nvidia-smi, or click a graph's title in Task Manager and choose Cuda, if it is offered."


def check(facts: Facts) -> Finding | None:
    machine = facts.machine
    on_windows = machine.system == "windows" or machine.wsl or facts.windows
    if not on_windows or not cuda_started(facts) or no_nvidia(facts) or needs_other_build(facts):
        return None
    if facts.symptoms:  # the reader has an error to think about
        return None
    if facts.job and not facts.job.gpus:  # Task Manager is right to show nothing
        return None
    gpus = facts.job.gpus if facts.job else tuple(gpu for gpu in machine.nvidia if gpu.cuda_index is not None)
    gpus = tuple(sorted(gpus, key=lambda gpu: gpu.cuda_index or 0))
    if gpus and all(gpu.wddm is False for gpu in gpus):
        summary = f"Task Manager does not list {gpu_name(gpus[0])}, which is not in WDDM mode."
        return Finding(RULE.id, "info", "likely", summary, fix=Fix("Read GPU-Util in nvidia-smi."))
    use = facts.windows
    summary, advice = _engines(facts, use) if use and use.dedicated is not None else (_SUMMARY, _ADVICE)
    evidence = (*_numbering(facts, gpus), *(_memory(use) if use else ()))
    numbers = {f"cuda:{gpu.cuda_index}": gpu.task_manager_index for gpu in gpus}
    return Finding(
        RULE.id,
        "info",
        "likely" if use and use.guessed else "measured",
        summary,
        evidence,
        fix=Fix(advice) if advice else None,
        data={"task_manager_index": numbers} if any(number is not None for number in numbers.values()) else {},
    )


def _engines(facts: Facts, use: WindowsUse) -> tuple[str, str]:
    busy = facts.job.busy if facts.job else None
    name, share = max(computing(use.engines).items(), key=lambda engine: engine[1], default=("", 0.0))
    if busy is not None and share < COUNTED * busy:
        return (
            f"Task Manager shows about {share:.0%} for this job, which keeps the GPU busy {busy:.0%} of the time.",
            "Windows counts little of CUDA's work with this driver. Read GPU-Util in nvidia-smi.",
        )
    if not name:
        return _SUMMARY, _ADVICE
    if name.lower() == SHOWN:
        return f"Task Manager shows this job's work as {name}, at about {share:.0%}: that is CUDA, not graphics.", ""
    return (
        f"Task Manager's usual graphs leave out this job's work, which is on the engine {name}, at about {share:.0%}.",
        f"To see it, click the title of one of that GPU's graphs, and choose {name}.",
    )


def _numbering(facts: Facts, gpus: tuple[Gpu, ...]) -> Iterator[str]:
    numbered = [gpu for gpu in gpus if gpu.task_manager_index is not None]
    for gpu in numbered[:MOST_GPUS]:
        yield f'cuda:{gpu.cuda_index}, {gpu_name(gpu)}, is likely its "GPU {gpu.task_manager_index}".'
    for other in [gpu for gpu in facts.machine.gpus or () if gpu.vendor != "nvidia"][:1]:
        name = other.name or "integrated GPU"
        if numbered and other.task_manager_index is not None:
            yield f'Its "GPU {other.task_manager_index}" is then the {name}, which CUDA never uses.'
        else:
            yield f'Its "GPU 0" may be the {name}; cuda:0 is always an NVIDIA GPU.'


def _memory(use: WindowsUse) -> Iterator[str]:
    if use.used and use.dedicated:
        yield (
            f"Its dedicated GPU memory reads about {size(use.used)}, of which {size(use.dedicated)} is this job's. "
            "That includes PyTorch's cache, and does not say how busy the GPU is."
        )


RULE = Rule("task-manager-misleads", "Task Manager does not show CUDA's work", DOC, check)
