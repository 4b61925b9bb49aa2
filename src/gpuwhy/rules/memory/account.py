"""Who held a GPU's memory when an allocation failed, and so which of four causes it was.

torch appends its hint about fragmentation whatever the figures are, so only the arithmetic counts.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from gpuwhy.facts import Facts
from gpuwhy.facts.memory import OutOfMemory
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.report import Confidence, Finding, Fix
from gpuwhy.units import size

Cause = Literal["oom-huge-allocation", "oom-other-process", "oom-fragmentation", "oom-workload-too-large"]

GIB = 1 << 30
LARGEST_GPU = 300 * GIB
# A process's CUDA context and libraries take up to about this much beside its tensors.
CONTEXT = 3 * GIB // 2
MIN_UNEXPLAINED_SHARE = 0.2  # of the GPU, where the message does not say who holds it
MIN_STRANGERS_SHARE = 0.12  # of the GPU, where it does
MIN_CACHED_SHARE = 0.1
FULL = 0.9


@dataclass(frozen=True)
class Account:
    symptom: Symptom
    figures: OutOfMemory
    survived: bool = False  # the job caught the error and went on
    gpu_is_full: bool = False  # by nvidia-smi, which is usually run after the job has died
    crashed: bool = False  # of this error or of another

    @property
    def outside(self) -> int | None:
        """What is in use and not in this job's allocator: its context, other libraries and other processes."""
        figures = self.figures
        if figures.total is None or figures.free is None or figures.reserved is None:
            return None
        return max(0, figures.total - figures.free - figures.reserved)

    @property
    def own(self) -> int | None:
        """In a container the job is listed under its host's pid: it is the smallest entry that can hold its tensors."""
        figures = self.figures
        if figures.own is not None or figures.reserved is None:
            return figures.own
        return min((held for _, held in figures.processes if held >= 0.98 * figures.reserved), default=None)

    @property
    def strangers(self) -> list[tuple[int, int]]:
        """Other processes, largest first."""
        listed = sorted(self.figures.processes, key=lambda entry: -entry[1])
        itself = next((entry for entry in listed if self.figures.own is None and entry[1] == self.own), None)
        return [entry for entry in listed if entry is not itself]

    @property
    def elsewhere(self) -> int | None:
        """What is held outside this process, listed or not."""
        figures = self.figures
        if self.own is None or figures.total is None or figures.free is None:
            return sum(held for _, held in self.strangers) or None
        return max(0, figures.total - figures.free - self.own)

    @property
    def cause(self) -> Cause:
        figures = self.figures
        if figures.requested is None:
            return "oom-other-process" if figures.at_start or self.gpu_is_full else "oom-workload-too-large"
        if figures.requested > (figures.total or LARGEST_GPU):
            return "oom-huge-allocation"
        taken, stranded = self._taken(figures.requested), self._stranded(figures.requested)
        if taken or stranded:
            return "oom-other-process" if taken >= stranded else "oom-fragmentation"
        return "oom-workload-too-large"

    def _taken(self, requested: int) -> int:
        """How much others hold, if that is much and the request would have fitted without them."""
        figures = self.figures
        if figures.total is None or self.over_its_limit:
            return 0
        elsewhere = self.elsewhere or 0
        outside = (self.outside or 0) - elsewhere  # what no other process is known to hold
        named = elsewhere if elsewhere >= max(GIB, MIN_STRANGERS_SHARE * figures.total) else 0
        floor = CONTEXT if outside > figures.total / 2 else CONTEXT + GIB // 2
        unnamed = outside if outside >= max(floor, MIN_UNEXPLAINED_SHARE * figures.total) else 0
        taken = max(named, unnamed)
        return taken if requested <= taken + (figures.free or 0) + (figures.cached or 0) else 0

    def _stranded(self, requested: int) -> int:
        """How much lies cached in pieces, if that is much and the request would have fitted in one piece."""
        figures = self.figures
        if figures.total is None or figures.cached is None or figures.reserved is None:
            return 0
        limit = figures.allowed or figures.total
        room = min(figures.free or 0, max(0, limit - figures.reserved))
        live = figures.reserved - figures.cached
        fits = requested <= figures.cached + room and live + requested <= limit
        return figures.cached if fits and figures.cached >= MIN_CACHED_SHARE * limit else 0

    @property
    def over_its_limit(self) -> bool:
        figures = self.figures
        if figures.allowed is None or figures.requested is None or figures.requested > (figures.free or 0):
            return False
        return (figures.reserved or 0) + figures.requested > figures.allowed

    def arithmetic(self) -> tuple[str, ...]:
        figures = self.figures
        spilled = figures.total is not None and (figures.reserved or 0) > figures.total
        parts = (
            (figures.allocated, "yours (tensors)"),
            (figures.cached, "cached"),
            (None if spilled else self.outside, "others' (CUDA's context included)"),
            (figures.free, "free"),
        )
        known = " + ".join(f"{size(count)} {name}" for count, name in parts if count is not None)
        if not known or figures.total is None or figures.requested is None:
            return ()
        sign = "=" if self.outside is not None and not spilled else "against"
        line = f"Asked for {size(figures.requested)}. The GPU's {size(figures.total)} {sign} {known}."
        return (line + " The driver had already moved the excess into system RAM." * spilled,)

    def finding(self, confidence: Confidence, summary: str, fix: Fix, *evidence: str, **data: Any) -> Finding:
        figures = self.figures
        sizes = {
            "requested_bytes": figures.requested,
            "total_bytes": figures.total,
            "allocated_bytes": figures.allocated,
            "cached_bytes": figures.cached,
            "others_bytes": self.outside,
            "free_bytes": figures.free,
        }
        beside_the_point = self.survived and self.crashed
        return Finding(
            self.cause,
            "info" if beside_the_point else "warning" if self.survived else "error",
            confidence,
            f"The job got over an earlier error. {summary}" if beside_the_point else summary,
            (*self.arithmetic(), *evidence, self.symptom.quote),
            self.symptom.location,
            fix,
            {key: value for key, value in {**sizes, **data}.items() if value is not None},
        )


def account_for(facts: Facts, cause: Cause) -> Account | None:
    """The account of the job's failed allocation, if it has this cause."""
    symptom = facts.symptom("gpu-out-of-memory")
    if not symptom:
        return None
    gpus = () if facts.job else facts.machine.nvidia
    full = any(gpu.memory_bytes and (gpu.memory_used_bytes or 0) > FULL * gpu.memory_bytes for gpu in gpus)
    oom = facts.job and facts.job.memory.oom
    crashed = bool(facts.job and facts.job.crash and "out of memory" not in facts.job.crash.message)
    account = Account(symptom, symptom.details["figures"], bool(oom and oom.survived), full, crashed)
    return account if account.cause == cause else None
