"""Fixes at the loader: more workers or fewer, workers that persist, deeper prefetching, pinned memory, the batch."""

from __future__ import annotations

import math
import sys
from typing import Iterator, Mapping, Sequence

import psutil

from gpuwhy import frameworks
from gpuwhy.advice.speed.data_wait import QUEUED, Loading, loading_of
from gpuwhy.advice.speed.workers import MOST_SPAWNED, MOST_WORKERS
from gpuwhy.analyse.trial import epochs_begun
from gpuwhy.facts.job import Job, Loader
from gpuwhy.report import Finding
from gpuwhy.tune.change import Change
from gpuwhy.tune.experiment import Case, Experiment
from gpuwhy.tune.loader_edit import LoaderEditor, ObstacleError
from gpuwhy.tune.trials import Trial

HEADROOM = 1.4
NOTABLE = 0.04  # a loader's wait, as a share of the step
STILL_WAITING = 1.06
SPAWNED_BYTES = 600 << 20  # a Python with torch loaded
DEEPER_PREFETCH = 6
LARGEST_BATCH_RATIO = 4
FEWEST_BATCHES = 10  # in an epoch: with fewer, the short last one flatters a larger batch

_STREAM = "With other workers, random augmentations draw other numbers: the same distribution, but not the same run."
_PERSISTENT = "Persistent workers keep their own copy of the dataset, and miss changes made to it between epochs."
_UNGUARDED = "On Windows, on macOS and from Python 3.14, workers need a script with a __main__ guard. This has none."
_ORDER = "The number of workers changes the order in which an IterableDataset's samples arrive."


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
    change = LoaderEditor(case.subject, case.command, loaders[0]).change(options)
    for loader in loaders[1:]:
        try:
            change += LoaderEditor(case.subject, case.command, loader).change(options)
        except ObstacleError as obstacle:
            change += Change(notes=(f"The loader at {loader.made_at} is left as it is: {obstacle}.",))
    keys, job = dict(change.settings), case.subject.job
    notes = {
        _STREAM: "num_workers" in keys,
        _ORDER: keys.get("num_workers", 1) != 1 and loaders[0].iterable,
        _PERSISTENT: keys.get("persistent_workers"),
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
    _refuse_workers(case, loading, primary)
    others = [one for one in job.loaders if one is not primary and one.wait > NOTABLE * loading.slowdown.timing.step]
    single = any(made.repeats for made in primary.made)
    room = 1 if single else _room(job, loading, primary)
    count = min(
        room, max(_needed(loading, primary), primary.workers + 1), MOST_SPAWNED if primary.spawns else MOST_WORKERS
    )

    def with_workers(workers: int, **more: object) -> Change:
        loaders = [primary, *(one for one in others if one.workers < workers and not one.on_gpu)]
        options: dict[str, object] = {"num_workers": workers} if any(one.workers != workers for one in loaders) else {}
        # Only across the end of an epoch can it be seen whether the job changes its dataset there.
        if epochs_begun(case.subject) > 1 and not primary.persistent:
            options["persistent_workers"] = True
        return _changed(case, loaders, {**options, **more})

    def second(launch: Trial) -> Change | None:
        options = None if single else _second_guess(launch, loading, primary, count)
        return with_workers(**options) if options else None

    if count > primary.workers:
        return Experiment(name, finding, with_workers(count), second)
    if primary.workers and _needed(loading, primary) <= primary.workers:
        return Experiment(
            "deeper prefetching", finding, _changed(case, [primary], {"prefetch_factor": DEEPER_PREFETCH})
        )
    raise ObstacleError("each worker would repeat the IterableDataset's data" if single else "no core is free for one")


def _second_guess(launch: Trial, before: Loading, primary: Loader, count: int) -> dict[str, int] | None:
    """Fewer workers if these failed or gained nothing, and more if a wait remains that they can shorten."""
    job = before.slowdown.job
    after = loading_of(launch.subject.job) if launch.subject and launch.timing else None
    if before.slowdown.timing.step / launch.step < STILL_WAITING:
        fewer = max(count // 3, min(int(_cores(job)), count // 2))
        return {"workers": fewer} if fewer > primary.workers and launch.outcome != "hung" else None
    if not after or not after.loader or after.slowdown.gain < STILL_WAITING:
        return None
    needed, crowded = _needed(after, after.loader), after.loader.pool and after.loader.pool.queued > QUEUED
    if needed <= count:  # on average they keep up, so some batches must be slow
        return {"workers": count, "prefetch_factor": DEEPER_PREFETCH}
    more = min(_room(job, after, primary) + 1, needed, 2 * MOST_WORKERS)  # one more fills the gaps between turns
    return (
        {"workers": more} if more > count else {"workers": count // 2} if crowded and count > 2 * _cores(job) else None
    )


def _refuse_workers(case: Case, loading: Loading, loader: Loader) -> None:
    job = case.subject.job
    if loading.framework.without_workers(job, loader, case.subject.facts.machine.system):
        raise ObstacleError(f"{loader.builder} ignores num_workers on this system")
    if loader.on_gpu or any(call.in_loader for call in job.calls):
        raise ObstacleError("the dataset works with tensors on the GPU, which workers cannot do")
    if loader.spawns and not loader.workers and job.guarded is False:
        raise ObstacleError(
            "workers here import the script again, and it has no __main__ guard: add one, and tune again"
        )


def _needed(loading: Loading, loader: Loader) -> int:
    """As many as would keep up with the rest of the step."""
    batch = loader.batch_seconds or loader.wait / (loader.batches or 1) * max(1, loader.workers)
    return math.ceil(HEADROOM * batch * max(1.0, loader.batches) * loading.slowdown.gain / loading.slowdown.timing.step)


def _room(job: Job, loading: Loading, loader: Loader) -> int:
    """A worker that mostly waits needs only part of a core."""
    by_cores = round(_cores(job) / max(loading.cpu_share, 0.02))
    by_ram = psutil.virtual_memory().available // 2 // SPAWNED_BYTES // job.processes if loader.spawns else by_cores
    return max(1, min(by_cores, by_ram, loader.epoch_batches or by_cores))


def _cores(job: Job) -> float:
    return max(1.0, job.cores.usable / job.core_sharers) if job.cores else 1.0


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
    count = int(_cores(job))
    crowded = [one for one in job.loaders if one.pool and one.pool.queued > QUEUED and one.workers > count]
    return Experiment(name, finding, _changed(case, crowded, {"num_workers": count})) if crowded else None


def _pinning(case: Case, name: str, finding: Finding) -> Experiment | None:
    job = case.subject.job
    loaders = [one for one in job.loaders if one.batches and not one.pinned and not one.on_gpu]
    uploads = any(call.kind == "upload" and not call.pinned for call in job.calls)
    return Experiment(name, finding, _changed(case, loaders[:1], {"pin_memory": True})) if loaders and uploads else None


def _larger_batch(case: Case, name: str, finding: Finding) -> Experiment | None:
    job = case.subject.job
    loader = next((one for one in job.loaders if one.trains == job.trains), None)
    size = loader and (loader.batch_size or (job.memory.input and job.memory.input.batch))
    if not loader or not size or "batch_size" not in case.allowed:
        return None
    ratio = min(LARGEST_BATCH_RATIO, (job.memory.max_batch or 2 * size) // size)
    if ratio < 2:
        raise ObstacleError("twice the batch would not fit on the GPU")
    ratio = min(ratio, (loader.epoch_batches or sys.maxsize) // FEWEST_BATCHES)
    if ratio < 2:
        raise ObstacleError("an epoch has too few batches to tell what a larger one gains")
    option = frameworks.named(job.framework).batch_option(job)
    note = f"A larger {option} alters training, and may need another learning rate. The gain is in samples a second."

    def times(factor: int) -> Change:
        return _changed(case, [loader], {"batch_size": size * factor}) + Change(notes=(note,), batch_ratios=(factor,))

    return Experiment(name, finding, times(ratio), lambda launch: times(2) if not launch.timing and ratio > 2 else None)
