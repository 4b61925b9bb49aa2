from __future__ import annotations

from gpuwhy.advice.speed.worker_failures import more_shared_memory
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.rule import Rule

DOC = """\
Loader workers hand their batches over through shared memory, `/dev/shm`, and it is full. A worker then dies of a bus
error, or cannot write a file named `/torch_...`.

Docker gives a container only 64 MB of it unless told otherwise. It must hold about `num_workers` x `prefetch_factor`
batches. Give the container more, or use fewer workers. This is neither GPU memory nor disk space."""


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("shm-exhausted")
    if not symptom:
        return None
    nccl = symptom.details.get("by") == "nccl"
    users = "NCCL's ranks talk" if nccl else "workers hand over their batches"
    return Finding(
        RULE.id,
        "error",
        "measured",
        f"The shared memory (/dev/shm) through which {users} is full.",
        (symptom.quote,),
        symptom.location,
        more_shared_memory(facts, for_workers=not nccl).as_fix(facts),
    )


RULE = Rule("shm-too-small", "Shared memory is too small for the loader's workers", DOC, check)
