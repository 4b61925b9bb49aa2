from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import Rule

DOC = """\
Loader workers hand their batches over through shared memory, `/dev/shm`, and it is full. A worker then dies of a bus
error, or cannot write a file named `/torch_...`.

Docker gives a container only 64 MB of it unless told otherwise. It must hold about `num_workers` x `prefetch_factor`
batches. Give the container more, or use fewer workers. This is neither GPU memory nor disk space."""

_IN_CONTAINER = (
    "start it again with more: `docker run --shm-size=8g ...`, `shm_size: 8gb` in a compose file, or in Kubernetes "
    "an emptyDir with `medium: Memory` mounted on /dev/shm."
)
_SMALLER = "Where you cannot change that, lower num_workers or prefetch_factor; num_workers=0 needs none."


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("shm-exhausted")
    if not symptom:
        return None
    nccl = symptom.details.get("by") == "nccl"
    smaller = "" if nccl else f" {_SMALLER}"
    users = "NCCL's ranks talk" if nccl else "workers hand over their batches"
    if facts.machine.container is False:
        advice = f"See how large /dev/shm is and what else fills it.{smaller}"
    else:
        opening = (
            "Docker gives a container 64 MB by default, so" if facts.machine.container else "If this is a container,"
        )
        advice = f"{opening} {_IN_CONTAINER}{smaller}"
    return Finding(
        RULE.id,
        "error",
        "measured",
        f"The shared memory (/dev/shm) through which {users} is full.",
        (symptom.quote,),
        symptom.location,
        Fix(advice, ("df -h /dev/shm",)),
    )


RULE = Rule("shm-too-small", "Shared memory is too small for the loader's workers", DOC, check)
