from __future__ import annotations

from dataclasses import replace

from gpuwhy import frameworks
from gpuwhy.advice.speed import gains, host_work, workers
from gpuwhy.advice.speed.cores import MIN_IDLE_CORES, cores_in_words, others_hold_cores
from gpuwhy.advice.speed.crowding import crowded_lines
from gpuwhy.advice.speed.data_wait import QUEUED, loading_of
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Cores, Job
from gpuwhy.report import Finding
from gpuwhy.rules import speed
from gpuwhy.rules.host.syncs import stalls_for_busy_host
from gpuwhy.rules.rule import Rule
from gpuwhy.units import core_count, counted

DOC = """\
More threads or processes want to run than there are cores, and the GPU waits while they take turns. Either torch runs
far more threads than the job has cores (usual in a container or under Slurm), or there are too many workers, or they
are pinned to few cores, or other programs hold the cores. Waits for a core are measured on Linux only."""

CROWD = 3  # runnable workers, or their threads, for each core
LASTING = 1.0  # seconds; in less, another program may only have been passing
STARVED = 0.3  # the share of a step that the main thread waits for a core


def check(facts: Facts) -> Finding | None:
    job = facts.job
    if not job or not job.timing or not job.cores:
        return None
    cases = (_threads, _pinned, _workers, _strangers)
    return next(filter(None, (case(facts, job, job.cores) for case in cases)), None)


def _threads(facts: Facts, job: Job, cores: Cores) -> Finding | None:
    slowdown = gains.slowdown_of(job, crowded_lines(job))
    if not slowdown or not slowdown.matters:
        return None
    switch = host_work.threads_set_by(job)
    each = f" in each of {job.core_sharers} processes," * (job.core_sharers > 1)
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        f"torch runs {job.settings['threads']} threads{each} on {core_count(cores.usable)}.",
        (f"Work on the CPU, chiefly at {slowdown.top.location}, takes {slowdown.in_figures}.",),
        switch.location if switch else slowdown.top.location,
        host_work.fewer_threads(facts, job),
        sure=False,
        bounded=job.device != "cpu",  # there the crowded work is the job itself
    )


def _pinned(facts: Facts, job: Job, cores: Cores) -> Finding | None:
    loading = loading_of(job)
    if (
        not loading
        or not loading.is_pinned
        or not loading.slowdown.matters
        or not loading.loader
        or not loading.loader.pool
    ):
        return None
    loader, pool = loading.loader, loading.loader.pool
    slowdown = replace(loading.slowdown, gain=min(loading.slowdown.gain, min(loader.workers, cores.usable) / pool.cpus))
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        f"The workers are all held to {counted(pool.cpus, 'core')}.",
        (
            f"Each of the {loader.workers} waits for a core {pool.queued:.0%} of the time, though "
            f"{cores_in_words(job)}.",
        ),
        loading.place,
        workers.unpin_workers(loading, loader),
    )


def _workers(facts: Facts, job: Job, cores: Cores) -> Finding | None:
    loader = next((loader for loader in job.loaders if loader.pool and loader.pool.queued > QUEUED), None)
    slowdown = _queueing(job)
    if not loader or not loader.pool or not slowdown or slowdown.timing.gpu > slowdown.timing.step / gains.MIN_GAIN:
        return None
    pool, framework = loader.pool, frameworks.named(loader.builder)
    threads = pool.threads if pool.cores > 1.3 else 1
    crowd = loader.workers * threads * job.core_sharers
    if crowd < CROWD * cores.usable or (cores.idle or 0) >= MIN_IDLE_CORES:
        return None
    busy = counted(loader.workers, "worker") + (f" of {threads} threads each" if threads > 1 else "")
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        f"The loader's {busy} compete for {core_count(cores.usable)}.",
        (
            f"A worker waits for a core {pool.queued:.0%} of its time, and the main process "
            f"{slowdown.seconds / slowdown.timing.step:.0%}.",
        ),
        framework.loader_place(job, loader),
        workers.fewer_workers(job, loader, threads),
        bounded=False,
    )


def _strangers(facts: Facts, job: Job, cores: Cores) -> Finding | None:
    slowdown = _queueing(job)
    if not slowdown or slowdown.gain < gains.MIN_GAIN or not others_hold_cores(job):
        return None
    starved = (
        slowdown.seconds >= STARVED * slowdown.timing.step and slowdown.timing.step * slowdown.timing.steps >= LASTING
    )
    if not starved and not stalls_for_busy_host(job):
        return None
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        "Other programs hold the cores that the job needs.",
        (f"It waits for a core {slowdown.seconds / slowdown.timing.step:.0%} of the time: {cores_in_words(job)}.",),
        None,
        host_work.stop_other_programs(),
        key_evidence=1,
    )


def _queueing(job: Job) -> gains.Slowdown | None:
    costs = job.costs_of("launching", "computing", "other", "loading") or job.costs
    slowdown = gains.slowdown_of(job, costs, job.timing.queued if job.timing else 0)
    return slowdown and replace(slowdown, gain=gains.gain(job, slowdown.seconds))


RULE = Rule("cpu-oversubscribed", "Too many threads or processes share the cores", DOC, check, speed.OUTRANKS)
