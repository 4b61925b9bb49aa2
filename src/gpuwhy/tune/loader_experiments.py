"""Experiments at the loader: more workers or fewer, persistent ones, deeper prefetching, pinned memory, the batch."""

from __future__ import annotations

from typing import Iterator, Mapping, Sequence

import psutil

from gpuwhy import frameworks
from gpuwhy.advice.speed import launches, obstacles, transfers, workers
from gpuwhy.advice.speed.cores import share_of_cores
from gpuwhy.advice.speed.data_wait import QUEUED, Loading, loading_of
from gpuwhy.facts.job import Loader
from gpuwhy.report import Finding
from gpuwhy.tune.change import Change
from gpuwhy.tune.experiment import Case, Experiment
from gpuwhy.tune.loader_edit import LoaderEditor, ObstacleError
from gpuwhy.tune.trials import Trial

STILL_WAITING = 1.06
SPAWNED_BYTES = 600 << 20  # a Python with torch loaded
DEEPER_PREFETCH = 6

_UNGUARDED = "On Windows, on macOS and from Python 3.14, workers need a script with a __main__ guard. This has none."


def experiments(case: Case) -> Iterator[Experiment]:
    job = case.subject.job
    makers = (
        ("more workers", case.finding("input-bound", "slow-storage"), _more_workers),
        ("persistent workers", case.finding("worker-restart"), _persistence),
        ("fewer workers", case.finding("cpu-oversubscribed"), _fewer_workers),
        ("pinned memory", case.finding("transfer-bound"), _pinning),
        ("a larger batch", case.finding("launch-bound", "gpu-bound"), _larger_batch),
    )
    for name, finding, make in makers:
        if not finding or not job.loaders:
            continue
        try:
            experiment = make(case, name, finding)
        except ObstacleError as obstacle:
            experiment = Experiment(name, finding, obstacle=str(obstacle))
        if experiment:
            yield experiment


def _changed(case: Case, loaders: Sequence[Loader], options: Mapping[str, object]) -> Change:
    """Only the first loader's obstacle is one for the whole change."""
    change = LoaderEditor(case.subject, loaders[0]).change(options)
    for loader in loaders[1:]:
        try:
            change += LoaderEditor(case.subject, loader).change(options)
        except ObstacleError as obstacle:
            change += Change(notes=(f"The loader at {loader.made_at} is left as it is: {obstacle}.",))
    keys, job = dict(change.settings), case.subject.job
    notes = {
        workers.OTHER_NUMBERS: "num_workers" in keys,
        workers.OTHER_ORDER: keys.get("num_workers", 1) != 1 and loaders[0].iterable,
        _UNGUARDED: keys.get("num_workers") and not loaders[0].workers and job.guarded is False,
    }
    return change + Change(notes=tuple(note for note, applies in notes.items() if applies))


def _more_workers(case: Case, name: str, finding: Finding) -> Experiment | None:
    job, loading = case.subject.job, loading_of(case.subject.job)
    if not loading or not loading.loader:
        return None
    primary = loading.loader
    if loading.is_in_transit:
        return Experiment("no workers", finding, _changed(case, [primary], {"num_workers": 0}))
    cores = share_of_cores(job)
    count = min(workers.useful_workers(loading, primary, cores), _room(loading, primary))
    refused = workers.refusal(case.subject.facts, job, primary, count)
    if refused:
        raise ObstacleError(refused.obstacle)
    if workers.needs_guard(job, primary):
        raise ObstacleError(
            "workers here import the script again, and it has no __main__ guard: add one, and tune again"
        )
    single = any(made.repeats for made in primary.made)

    def with_workers(number: int, **more: object) -> Change:
        loaders = [primary, *workers.others_that_wait(loading, primary, number)]
        options: dict[str, object] = {"num_workers": number} if any(one.workers != number for one in loaders) else {}
        if obstacles.can_persist([primary]) and not primary.persistent:
            options["persistent_workers"] = True
        return _changed(case, loaders, {**options, **more})

    def second(launch: Trial) -> Change | None:
        options = None if single else _second_guess(launch, loading, primary, count)
        return with_workers(**options) if options else None

    if count > primary.workers:
        return Experiment(name, finding, with_workers(count), second)
    if primary.workers and workers.needed_workers(loading, primary) <= primary.workers:
        deeper = _changed(case, [primary], {"prefetch_factor": DEEPER_PREFETCH})
        return Experiment("deeper prefetching", finding, deeper)
    raise ObstacleError("each worker would repeat the IterableDataset's data" if single else "no core is free for one")


def _second_guess(launch: Trial, before: Loading, primary: Loader, count: int) -> dict[str, int] | None:
    """Fewer workers if these failed or gained nothing, and more if a wait remains that they can shorten."""
    job = before.slowdown.job
    after = loading_of(launch.subject.job) if launch.subject and launch.timing else None
    if before.slowdown.timing.step / launch.step < STILL_WAITING:
        fewer = max(count // 3, min(int(share_of_cores(job)), count // 2))
        return {"number": fewer} if fewer > primary.workers and launch.outcome != "hung" else None
    if not after or not after.loader or after.slowdown.gain < STILL_WAITING:
        return None
    needed, crowded = (
        workers.needed_workers(after, after.loader),
        after.loader.pool and after.loader.pool.queued > QUEUED,
    )
    if needed <= count:  # on average they keep up, so some batches must be slow
        return {"number": count, "prefetch_factor": DEEPER_PREFETCH}
    more = min(_room(after, primary) + 1, needed, 2 * workers.MOST_WORKERS)  # one more fills the gaps between turns
    return (
        {"number": more}
        if more > count
        else {"number": count // 2}
        if crowded and count > 2 * share_of_cores(job)
        else None
    )


def _room(loading: Loading, loader: Loader) -> int:
    """By the cores, and for workers that are whole new Pythons, by the free RAM."""
    job = loading.slowdown.job
    room = workers.room_for_workers(loading, loader, share_of_cores(job))
    by_ram = psutil.virtual_memory().available // 2 // SPAWNED_BYTES // job.processes
    return max(1, min(room, by_ram)) if loader.spawns else room


def _persistence(case: Case, name: str, finding: Finding) -> Experiment:
    restarting = sorted(
        (one for one in case.subject.job.loaders if one.restart_wait), key=lambda one: -one.restart_wait
    )
    loaders = [one for one in restarting if one.restart_wait > restarting[0].restart_wait / 10]
    keeping, without = (
        _changed(case, loaders, {"persistent_workers": True}),
        _changed(case, loaders, {"num_workers": 0}),
    )
    if not keeping.settings:
        return Experiment("no workers", finding, without)
    # A loader that is made anew for each epoch starts workers all the same.
    return Experiment(name, finding, keeping, lambda launch: without if "worker-restart" in _ids(launch) else None)


def _ids(launch: Trial) -> list[str]:
    return [finding.id for finding in launch.report.findings]


def _fewer_workers(case: Case, name: str, finding: Finding) -> Experiment | None:
    job = case.subject.job
    count = int(share_of_cores(job))
    crowded = [one for one in job.loaders if one.pool and one.pool.queued > QUEUED and one.workers > count]
    return Experiment(name, finding, _changed(case, crowded, {"num_workers": count})) if crowded else None


def _pinning(case: Case, name: str, finding: Finding) -> Experiment | None:
    loader = transfers.unpinned_loader(case.subject.job)
    return Experiment(name, finding, _changed(case, [loader], {"pin_memory": True})) if loader else None


def _larger_batch(case: Case, name: str, finding: Finding) -> Experiment | None:
    job = case.subject.job
    loader, size = launches.batch_loader(job), launches.batch_size(job)
    if not loader or not size or "batch_size" not in case.allowed:
        return None
    ratio, obstacle = launches.batch_ratio(job, size, room=1)  # a trial shows whether it fits
    if obstacle:
        raise ObstacleError(obstacle)
    option = frameworks.named(job.framework).batch_option(job)
    note = f"A larger {option} alters training, and may need another learning rate. The gain is in samples a second."

    def times(factor: int) -> Change:
        return _changed(case, [loader], {"batch_size": size * factor}) + Change(notes=(note,), batch_ratios=(factor,))

    return Experiment(name, finding, times(ratio), lambda launch: times(2) if not launch.timing and ratio > 2 else None)
