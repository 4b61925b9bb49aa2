from __future__ import annotations

from gpuwhy.advice.memory import release
from gpuwhy.facts import Facts
from gpuwhy.facts.memory import Memory
from gpuwhy.prose import capitalised
from gpuwhy.report import Finding
from gpuwhy.rules.memory.breakdown import CONTEXT, Breakdown, breakdown_for
from gpuwhy.rules.rule import Rule
from gpuwhy.units import size

DOC = """\
Something else holds much of the VRAM, and the request would have fitted without it: another user, an old notebook
kernel, the desktop, or TensorFlow or JAX in the same process. `nvidia-smi` lists the processes."""


def _beside_pytorch(breakdown: Breakdown) -> int:
    """What this process holds beside PyTorch's allocator."""
    return (breakdown.own or 0) - (breakdown.figures.reserved or 0)


def _name(pid: int, memory: Memory, facts: Facts) -> str:
    holder = next((holder for holder in memory.holders if holder.pid == pid and holder.name), None)
    if holder and facts.machine.container and "python" not in (holder.name or ""):
        holder = None  # NVML gives the host's pid, which in here may be some other process's
    return f"process {pid} ({holder.name}, of user {holder.user or 'unknown'})" if holder else f"process {pid}"


def check(facts: Facts) -> Finding | None:
    breakdown = breakdown_for(facts, "oom-other-process")
    if not breakdown:
        return None
    look = release.OTHER_PROCESS.as_fix(facts)
    if breakdown.figures.requested is None:
        sign = (
            "It failed on its first use of the GPU." if breakdown.figures.at_start else "nvidia-smi shows a full GPU."
        )
        summary = "Out of GPU memory, probably because something else has filled the GPU."
        return breakdown.finding("likely", summary, look, sign)
    if _beside_pytorch(breakdown) > max(CONTEXT, breakdown.elsewhere or 0):
        summary = f"Out of GPU memory: {size(_beside_pytorch(breakdown))} is held in this process, but not by PyTorch."
        return breakdown.finding("likely", summary, release.OTHER_LIBRARY.as_fix(facts))
    held = size(breakdown.elsewhere or breakdown.outside or 0)
    memory = facts.job.memory if facts.job else Memory()
    if memory.desktop > max(
        (breakdown.elsewhere or breakdown.outside or 0) / 2, sum(count for _, count in breakdown.other_processes)
    ):
        summary = f"Out of GPU memory: the desktop and its programs held {size(memory.desktop)} before the job began."
        return breakdown.finding("likely", summary, release.desktop(facts.machine).as_fix(facts))
    if not breakdown.other_processes:
        summary = f"Out of GPU memory: {held} of the GPU is held outside this job's PyTorch."
        return breakdown.finding("measured" if breakdown.elsewhere else "likely", summary, look)
    named = ", ".join(
        f"{_name(pid, memory, facts)} holds {size(count)}" for pid, count in breakdown.other_processes[:4]
    )
    summary = f"Out of GPU memory: other processes hold {held} of the GPU."
    return breakdown.finding("measured", summary, look, f"{capitalised(named)}.", pid=breakdown.other_processes[0][0])


RULE = Rule("oom-other-process", "Something else holds the GPU's memory", DOC, check)
