"""Predicts a job's step time with another number of DataLoader workers, on this machine's cores.

A step takes as long as the slowest of three things: the main process without its wait, the workers side by side, and
all of their CPU time spread over the cores. The start of each epoch comes on top.
"""

from __future__ import annotations

from typing import Sequence

from gpuwhy.advice.speed import gains
from gpuwhy.advice.speed.cores import available_cores
from gpuwhy.advice.speed.data_wait import Loading
from gpuwhy.facts.job import Job, Loader

HANDOVER = 0.0007  # seconds of CPU to pass a batch on, on each side
SHARED_MEMORY_RATE = 1.5e9  # bytes a second into fresh shared memory
CONTENTION = 4  # a soft maximum: as the cores fill, the main process and the workers hold each other up
FORK, SPAWN = 0.03, 3.0  # seconds to start and stop one worker; the second only where imports were not timed


def batch_seconds(loader: Loader) -> float:
    return loader.batch_seconds or loader.wait / (loader.batches or 1) * max(1, loader.workers)


def with_workers(loading: Loading, loaders: Sequence[Loader], count: int, persistent: bool) -> float:
    """The ratio of step times. The first of the loaders is the one that the job waits for most."""
    slowdown = loading.slowdown
    job, timing = slowdown.job, slowdown.timing
    others = sum(one.wait - one.restart_wait for one in job.loaders if not any(one is given for given in loaders))
    share = max(0.0, 1 - others / slowdown.seconds) if slowdown.seconds else 0.0
    rest = timing.step / gains.gain(job, slowdown.seconds * share, slowdown.idle * share)
    work = sum(batch_seconds(one) * one.batches for one in loaders)
    in_main = sum(batch_seconds(one) * one.batches for one in loaders if not one.workers) * loading.cpu_share
    main_cpu = min(rest, max(0.0, timing.thread_cpu - in_main))
    receiving = HANDOVER * sum(one.batches for one in loaders if not one.workers)
    sending = receiving and receiving + _bytes_per_step(job) / SHARED_MEMORY_RATE
    cpu = work * loading.cpu_share + sending + receiving + main_cpu
    main = rest + receiving * (rest > 1.05 * timing.gpu)
    crowded = (main**CONTENTION + (cpu / available_cores(job)) ** CONTENTION) ** (1 / CONTENTION)
    steady = max(crowded, (work + sending) / count)
    return timing.step / (steady + sum(epoch_start(job, one, count, persistent) for one in loaders))


def epoch_start(job: Job, loader: Loader, count: int, persistent: bool) -> float:
    """What it would add to the mean step. The job waits for the first batch, and for any new workers."""
    if not loader.epoch_batches:
        return 0.0
    imports = next((part.seconds for part in job.preparations if part.kind == "imports"), SPAWN)
    new = 0 if persistent or loader.persistent else count - loader.workers
    return (batch_seconds(loader) + new * (imports if loader.spawns else FORK)) * loader.batches / loader.epoch_batches


def without_workers(job: Job, loaders: Sequence[Loader]) -> float | None:
    """None where it is not known how long their batches take."""
    if not job.timing or not all(one.batch_seconds for one in loaders):
        return None
    added = sum(batch_seconds(one) * one.batches - one.wait for one in loaders)
    return job.timing.step / max(job.timing.gpu, job.timing.step + added, job.timing.step / gains.MOST_GAIN)


def _bytes_per_step(job: Job) -> float:
    return sum(call.size for call in job.calls if call.kind == "upload")
