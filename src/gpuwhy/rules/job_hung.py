from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.facts.endings import Hang, Wait
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rank_words import named
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration

DOC = """\
The job stands on one line and waits for a DataLoader worker, a lock, a socket, another process, a collective or the
GPU, while none of its processes does any work. That has lasted 30 seconds (`gpuwhy run --hang-after` sets another
time), and three times as long as any wait that the job has come back from.

A checkpoint or an evaluation that uses the CPU or the disk is no hang. Nor is a server with no requests, a sleep, a
prompt, or a job that later went on."""

_WORDS: dict[Wait, tuple[str, str]] = {
    "worker": (
        "a DataLoader worker",
        "Run it with num_workers=0. If it still hangs, gpuwhy then names the dataset's line. If not, the workers "
        'probably inherit a lock or a connection: give the DataLoader multiprocessing_context="spawn".',
    ),
    "lock": (
        "a lock or a queue",
        "Find the thread or process that should release or fill it: it may have died of an error, earlier in the "
        "job's output. `py-spy dump --pid PID` shows every thread.",
    ),
    "socket": ("a socket", "Check that the other end is up and can be reached, and give the call a timeout."),
    "process": (
        "another process",
        "Check that the process which should answer is alive: it may have died of an error, earlier in the job's "
        "output.",
    ),
    "collective": (
        "a collective",
        "Look for a collective call that not every rank makes, such as one under `if rank == 0`, and for ranks with "
        "fewer batches than others. TORCH_DISTRIBUTED_DEBUG=DETAIL checks that the calls match.",
    ),
    "gpu": (
        "the GPU",
        "The GPU does not finish work that it was given earlier. Run once with CUDA_LAUNCH_BLOCKING=1, so that the "
        "job stands on the line that launched it.",
    ),
}
_STUCK_WORKER = (
    "See what this line waits for. If it goes on with num_workers=0, the workers probably inherit a lock or a "
    'connection: give the DataLoader multiprocessing_context="spawn".'
)


def check(facts: Facts) -> Finding | None:
    return finding_of(facts.hang) if facts.hang else None


def finding_of(hang: Hang) -> Finding:
    what, advice = _WORDS[hang.waits_for]
    if hang.waits_for == "gpu" and hang.others:  # NCCL's collectives are kernels
        advice = f"The GPU is probably in a collective. {_WORDS['collective'][1]}"
    who = "it" if hang.rank is None else f"rank {hang.rank}"
    evidence = [f"The call that waits is {hang.inside}."] if hang.inside else []
    if hang.worker_at:
        evidence.append(
            f"The job stands at {hang.location or 'a line of a library'}, and a worker at {hang.worker_at}."
        )
        advice = _STUCK_WORKER
    for location in dict.fromkeys(location for _, location in hang.others):
        ranks = [rank for rank, other in hang.others if other == location]
        where = f", at {location}" if location else ""
        evidence.append(f"{named(ranks).capitalize()} {'wait' if ranks[1:] else 'waits'} too{where}.")
    return Finding(
        RULE.id,
        "error",
        "likely",
        f"The job has made no progress for {duration(hang.seconds)}: {who} waits for {what}.",
        tuple(evidence),
        hang.worker_at or hang.location,
        Fix(advice),
        {"waits_for": hang.waits_for, "seconds": round(hang.seconds, 1), "rank": hang.rank},
    )


RULE = Rule(
    "job-hung",
    "The job stopped making progress",
    DOC,
    check,
    explains=("rank-died", "job-crashed", "time-limit", "gpu-bound"),
)
