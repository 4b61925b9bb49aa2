from __future__ import annotations

from dataclasses import replace

from gpuwhy import frameworks
from gpuwhy.advice.speed import gains
from gpuwhy.advice.speed.crowding import crowded_lines
from gpuwhy.advice.speed.data_wait import QUEUED, loading_of
from gpuwhy.advice.speed.workers import MIN_IDLE_CORES, cores_in_words
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Cores, Job
from gpuwhy.report import Edit, Finding, Fix
from gpuwhy.rules import speed
from gpuwhy.rules.host.busy_host import others_hold_cores
from gpuwhy.rules.host.syncs import stalls_for_busy_host
from gpuwhy.rules.rule import Rule
from gpuwhy.shell import set_variable, shell_of
from gpuwhy.units import core_count, counted, times

DOC = """\
More threads or processes want to run than there are cores for them, and the GPU waits while they take turns.

There are four cases: torch uses far more threads than the job has cores (usual in a container or under Slurm, where it
counts the whole machine); there are several times more computing workers than cores; the workers are pinned to fewer
cores than the job has; or other programs hold the cores. The fix says which. Waits for a core are measured on Linux
only."""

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
    fitting = max(1, int(cores.usable / job.core_sharers))
    switch = next(
        (
            job.switches[name]
            for name in ("threads", "OMP_NUM_THREADS")
            if name in job.switches and job.switches[name].location
        ),
        None,
    )
    if switch and switch.name == "threads":
        fix = Fix(
            "Use no more threads than cores.", edits=(Edit(switch.location, f"torch.set_num_threads({fitting})"),)
        )
    elif switch:
        fix = Fix(
            "Use no more threads than cores.",
            edits=(Edit(switch.location, f'os.environ["OMP_NUM_THREADS"] = "{fitting}"'),),
        )
    else:
        names = ["OMP_NUM_THREADS", *({"MKL_NUM_THREADS"} & set(job.switches))]
        commands = tuple(set_variable(name, str(fitting), shell_of(facts.machine)) for name in names)
        fix = Fix("Use no more threads than cores. Set this before the job starts.", commands)
    each = f" in each of {job.core_sharers} processes," * (job.core_sharers > 1)
    bounded = job.device != "cpu"  # there the crowded work is the job itself, and how much of it remains is not known
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        f"torch runs {job.settings['threads']} threads{each} on {core_count(cores.usable)}."
        + f" Up to {times(slowdown.gain)} faster." * bounded,
        (
            f"Work on the CPU, chiefly at {slowdown.top.location}, takes {slowdown.in_figures}.",
            "That gain is a ceiling: some of the work will remain." if bounded else None,
        ),
        switch.location if switch else slowdown.top.location,
        fix,
        sure=False,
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
    code = "DataLoader(..., worker_init_fn=lambda _: os.sched_setaffinity(0, range(os.cpu_count())))"
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        f"The workers are all held to {counted(pool.cpus, 'core')}. Up to {times(slowdown.gain)} faster.",
        (
            f"Each of the {loader.workers} waits for a core {pool.queued:.0%} of the time, though "
            f"{cores_in_words(job)}.",
        ),
        loading.place,
        Fix(
            "Remove what sets their CPU affinity: a worker_init_fn, or KMP_AFFINITY or OMP_PROC_BIND in the "
            "environment. Or undo it in each worker.",
            edits=(Edit(loading.place, code),) if not (loader.builder or loader.maker or loader.spawns) else (),
        ),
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
    count = min(loader.workers, max(1, int(cores.usable / job.core_sharers)))
    edit = framework.set_loader(job, loader, {"num_workers": count}) if count < loader.workers else None
    text = "Use no more workers than cores: the others only take turns."
    text += " Hold each to one thread: cv2.setNumThreads(0), and no torch.set_num_threads in a worker." * (threads > 1)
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
        Fix(text, edits=(edit,) if edit else ()),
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
        f"Other programs hold the cores that the job needs. Up to {times(slowdown.gain)} faster without them.",
        (f"It waits for a core {slowdown.seconds / slowdown.timing.step:.0%} of the time: {cores_in_words(job)}.",),
        None,
        Fix("See what else is running, and stop it or lower its priority.", ("top",)),
    )


def _queueing(job: Job) -> gains.Slowdown | None:
    costs = job.costs_of("launching", "computing", "other", "loading") or job.costs
    slowdown = gains.slowdown_of(job, costs, job.timing.queued if job.timing else 0)
    return slowdown and replace(slowdown, gain=gains.gain(job, slowdown.seconds))


RULE = Rule("cpu-oversubscribed", "Too many threads or processes share the cores", DOC, check, speed.OUTRANKS)
