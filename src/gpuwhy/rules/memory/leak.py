from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job
from gpuwhy.facts.memory import Leak
from gpuwhy.report import Finding, Fix, Severity
from gpuwhy.rules.rule import Rule
from gpuwhy.units import counted, size

DOC = """\
The job keeps something on the GPU from every step, so its memory grows until the GPU is full. The usual causes are a
list of outputs, or a running total of a loss that still has its graph.

Keep a number (`loss.item()`) or a copy on the CPU (`output.detach().cpu()`). It is a warning when the GPU would be
full within 100,000 steps. Inputs of varying length are not a leak, and neither is memory that is let go at the end of
each epoch."""

SOON = 100_000  # steps
CULPRIT = 0.25  # of the GPU, that a leak must have taken to be the cause of running out
EFFECTS = ("oom-workload-too-large", "oom-fragmentation")


def _ends_first(job: Job, leak: Leak) -> bool:
    """One pass that collects its results, as inference does, is no trouble if they all fit."""
    passes = [loader.epoch_batches for loader in job.loaders if loader.epoch_batches]
    return not job.trains and bool(passes) and job.steps <= sum(passes) < job.steps + leak.steps_left / 2


def check(facts: Facts) -> Finding | None:
    memory = facts.job.memory if facts.job else None
    if not facts.job or not memory or not memory.leak:
        return None
    leak, oom = memory.leak, memory.oom
    rate = f"{size(leak.per_step)} a step"
    severity: Severity = "warning" if leak.steps_left < SOON and not _ends_first(facts.job, leak) else "info"
    summary = f"GPU memory leaks, {rate}: the GPU will be full in about {counted(leak.steps_left, 'more step')}."
    if oom and not (oom.survived and facts.job.crash) and leak.per_step * oom.steps > CULPRIT * oom.room:
        severity, summary = (
            "error",
            f"Out of GPU memory after {counted(oom.steps, 'step')}, through a leak of {rate}.",
        )
    elif oom:
        severity = "info"
    evidence = [f"`{leak.variable}` gains a GPU tensor, or its graph, in every step."] if leak.variable else []
    evidence += [f"The tensors are made at {leak.maker}: `{leak.maker.code}`"] if leak.maker else []
    return Finding(
        RULE.id,
        severity,
        "measured" if leak.referrer or leak.maker else "likely",
        summary,
        tuple(evidence),
        leak.referrer or leak.maker,
        Fix(
            "Keep a number, loss.item(), or a copy on the CPU, output.detach().cpu(), in place of the tensor itself. "
            "torch.cuda.empty_cache() cannot free what is still referred to."
        ),
        {
            "mb_per_step": round(leak.per_step / (1 << 20), 3),
            "steps_left": 0 if severity == "error" else leak.steps_left,
        },
    )


RULE = Rule("memory-leak", "GPU memory grows with every step", DOC, check, EFFECTS)
