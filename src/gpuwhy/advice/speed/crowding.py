"""Lines that are slow because torch runs them on far more threads than there are cores."""

from __future__ import annotations

from gpuwhy.facts.job import Cost, Job

TOO_MANY = 2  # threads for each core
TEAMWORK = 1.3  # the process's CPU time against that of the thread that steps
OWN_CROWD = 0.25  # of a core
PARALLEL = 0.6  # a computing thread that gets less of a core than this is waiting for its team


def threads_per_core(job: Job) -> float:
    if not job.cores:
        return 0.0
    return float(job.settings.get("threads") or 0) * job.core_sharers / max(1.0, job.cores.usable)


def crowded_lines(job: Job) -> tuple[Cost, ...]:
    # Other threads must really be at work: a line that only waits gets little of a core too.
    if threads_per_core(job) < TOO_MANY or not job.timing or job.timing.process_cpu < TEAMWORK * job.timing.thread_cpu:
        return ()
    if job.timing.process_cpu < OWN_CROWD * job.timing.step:  # then the crowd on the cores is not the job's own
        return ()
    in_workers = any(loader.workers for loader in job.loaders)
    lines = job.costs_of("computing", "other") if in_workers else job.costs_of("computing", "other", "loading")
    return tuple(cost for cost in lines if cost.activity in (None, "torch") and cost.cpu < PARALLEL * cost.seconds)
