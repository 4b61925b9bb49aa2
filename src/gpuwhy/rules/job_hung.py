from __future__ import annotations

from dataclasses import replace

from gpuwhy.advice.debugging import GPU_HANG, UNMATCHED_COLLECTIVE
from gpuwhy.advice.remedy import Remedy
from gpuwhy.facts import Facts
from gpuwhy.facts.endings import Hang, Wait
from gpuwhy.report import Finding
from gpuwhy.rules.rank_words import named
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration

DOC = """\
The job has waited on one line for 30 seconds (`--hang-after`), for a DataLoader worker, a lock, a socket, a process,
a collective or the GPU, while none of its processes works. A sleep, a prompt or a server without requests is no
hang."""

_SPAWN = 'If it then runs, the workers inherit a lock or a connection: use multiprocessing_context="spawn".'
_DIED = "It may have died of an error, earlier in the job's output."
_WAITS: dict[Wait, tuple[str, Remedy]] = {
    "worker": ("a DataLoader worker", Remedy("Run it with num_workers=0.", cautions=(_SPAWN,))),
    "lock": (
        "a lock or a queue",
        Remedy(
            "Find the thread or process that should release or fill it.",
            cautions=(_DIED,),
            alternatives=("`py-spy dump --pid PID` shows every thread.",),
        ),
    ),
    "socket": ("a socket", Remedy("Check that the other end is up and can be reached, and give the call a timeout.")),
    "process": ("another process", Remedy("Check that the process which should answer is alive.", cautions=(_DIED,))),
    "collective": ("a collective", UNMATCHED_COLLECTIVE),
    "gpu": ("the GPU", GPU_HANG),
}
_STUCK_WORKER = Remedy("See what this line waits for, or try num_workers=0.", cautions=(_SPAWN,))


def check(facts: Facts) -> Finding | None:
    hang = facts.hang
    if not hang:
        return None
    remedy = _STUCK_WORKER if hang.worker_at else _WAITS[hang.waits_for][1]
    if hang.waits_for == "gpu" and hang.others:  # NCCL's collectives are kernels
        remedy = replace(UNMATCHED_COLLECTIVE, cautions=("The GPU is probably waiting in one.",))
    return replace(finding_of(hang), fix=remedy.as_fix(facts))


def finding_of(hang: Hang) -> Finding:
    """Without its fix, for the warning while the job still hangs."""
    what = _WAITS[hang.waits_for][0]
    who = "it" if hang.rank is None else f"rank {hang.rank}"
    evidence = []
    if hang.worker_at:
        evidence.append(
            f"The job stands at {hang.location or 'a line of a library'}, and a worker at {hang.worker_at}."
        )
    for location in dict.fromkeys(location for _, location in hang.others):
        ranks = [rank for rank, other in hang.others if other == location]
        where = f", at {location}" if location else ""
        evidence.append(f"{named(ranks).capitalize()} {'wait' if ranks[1:] else 'waits'} too{where}.")
    shown = min(2, len(evidence)) or 1
    evidence += [f"The call that waits is {hang.inside}."] if hang.inside else []
    return Finding(
        RULE.id,
        "error",
        "likely",
        f"The job has made no progress for {duration(hang.seconds)}: {who} waits for {what}.",
        tuple(evidence),
        hang.worker_at or hang.location,
        data={"waits_for": hang.waits_for, "seconds": round(hang.seconds, 1), "rank": hang.rank},
        key_evidence=shown,
    )


RULE = Rule(
    "job-hung",
    "The job stopped making progress",
    DOC,
    check,
    explains=("rank-died", "job-crashed", "time-limit", "gpu-bound"),
)
