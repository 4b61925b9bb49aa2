from __future__ import annotations

from gpuwhy.advice.memory.remedies import contents_in_words, remedy_for
from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.memory.account import GIB, Account, account_for
from gpuwhy.rules.rule import Rule
from gpuwhy.units import size

DOC = """\
The job's own live tensors, with the new one, need more than the GPU has.

Lower the batch size (gradient accumulation keeps the effective batch), shorten the inputs, use mixed precision or \
gradient checkpointing, or load the weights in fewer bits. `torch.cuda.empty_cache()` does not help: torch has \
already done the same before it raises. One message cannot tell this from a leak: suspect one if many steps ran \
first. Under `gpuwhy run` the finding names the largest consumer, its fix and the saving, or says that nothing will \
fit."""

_SHRINK = (
    "Lower the batch size (gradient accumulation keeps the effective batch) or the input size. At batch size 1: "
    "mixed precision, gradient checkpointing, or 16- or 4-bit weights. Evaluate under torch.no_grad(). If many steps "
    "ran first, look for tensors kept from step to step, such as total += loss without .item()."
)
_BEFORE_ANY_STEP = (
    "It ran out before its first step. Keep the data on the CPU and move one batch at a time, and read checkpoints "
    "with "
    'torch.load(path, map_location="cpu").'
)
_USELESS = "torch.cuda.empty_cache() will not help."


def _refused_though_free(account: Account) -> bool:
    figures = account.figures
    return (figures.free or 0) > (figures.requested or 0) + GIB // 2 and not account.over_its_limit


def check(facts: Facts) -> Finding | None:
    account = account_for(facts, "oom-workload-too-large")
    if not account:
        return None
    figures = account.figures
    if figures.allocated is None or figures.requested is None or figures.total is None:
        summary = "Out of GPU memory. The job probably needs more than the GPU has, but the message lacks the figures."
        advice = f"First see whether something else holds the GPU. If not: {_SHRINK}"
        return account.finding("likely", summary, Fix(advice, ("nvidia-smi",)))
    need = size(figures.allocated + figures.requested)
    if account.over_its_limit:
        summary = f"Out of GPU memory: the job needs {need} or more, and is limited to {size(figures.allowed or 0)}."
        return account.finding("measured", summary, Fix(f"Raise its set_per_process_memory_fraction. Or: {_SHRINK}"))
    if _refused_though_free(account):
        summary = f"Out of GPU memory at {need}, although the driver reports enough as free."
        advice = (
            "On Windows and WSL the GPU's memory must also fit in RAM plus the paging file: use fewer loader "
            "workers, close programs or enlarge the paging file. Elsewhere, another process may have held the GPU "
            "for a moment. A smaller batch helps in both cases."
        )
        return account.finding("likely", summary, Fix(advice, ("nvidia-smi",)))
    summary = f"Out of GPU memory: the job's own tensors need {need} or more, on a GPU of {size(figures.total)}."
    notes = ["DataParallel gathers every GPU's outputs on the first one."] if facts.symptom("data-parallel") else []
    oom = facts.job and facts.job.memory.oom
    remedy = remedy_for(facts.job, oom) if facts.job and oom else None
    if not oom or not remedy:
        advice = _BEFORE_ANY_STEP if oom and not oom.steps else _SHRINK
        return account.finding("measured", summary, Fix(f"{advice} {_USELESS}"), *notes)
    held = f"It held {contents_in_words(oom.contents)}." if oom.steps else "It ran out before its first step."
    fix = Fix(f"{remedy.advice} {_USELESS}")
    return account.finding(
        "measured", summary, fix, held, remedy.evidence, *notes, consumer=remedy.consumer, **remedy.data
    )


RULE = Rule("oom-workload-too-large", "The job needs more GPU memory than the GPU has", DOC, check)
