"""Whether more loader workers would help on this system, and how to get them."""

from __future__ import annotations

import math
from typing import Iterator

from gpuwhy.advice.speed.data_wait import Loading
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job, Loader
from gpuwhy.report import Edit, Fix
from gpuwhy.units import core_count, counted, number

MIN_IDLE_CORES = 0.5
MOST_WORKERS = 16
MOST_SPAWNED = 4  # each is a whole Python with torch loaded, and Windows soon runs out of paging file
HEADROOM = 1.25
ALSO_WAITS = 0.08  # of all loading
IN_MEMORY = ("TensorDataset",)

CHEAPER = (
    "Make each sample cheaper: do once, beforehand, what is the same in every epoch (decoding, resizing, "
    "tokenising), and do random augmentation on the GPU, a batch at a time."
)
GUARD = Edit(None, 'if __name__ == "__main__":\n    main()')


def cores_in_words(job: Job) -> str:
    cores = job.cores
    if cores is None:
        return "the number of cores is not known"
    count = core_count(cores.usable)
    limit = f" (set by {cores.limited_by})" if cores.limited_by else ""
    if cores.idle is None:
        return f"the job may use {count}{limit}"
    idle = (
        "none is idle"
        if cores.idle < MIN_IDLE_CORES
        else f"{number(cores.idle)} {'is' if cores.idle < 1.05 else 'are'} idle"
    )
    return f"of the {count} that the job may use{limit}, {idle}"


def suggested_workers(loading: Loading, loader: Loader) -> int | None:
    """As many as would keep up with the GPU, within the cores that are free. None when more would not help."""
    job, timing = loading.slowdown.job, loading.slowdown.timing
    if job.cores is None:
        return None
    batch = loader.batch_seconds or (loader.wait / (loader.batches or 1)) * max(1, loader.workers)
    needed = math.ceil(HEADROOM * batch * loader.batches / (timing.step / loading.slowdown.gain))
    share = max(1.0, job.cores.usable / job.core_sharers)
    idle = share - 1 - loader.workers if job.cores.idle is None else job.cores.idle * share / job.cores.usable
    if loading.waits:  # a worker that waits needs no core of its own
        room = max(int(share), 2 * loader.workers)
    elif idle < MIN_IDLE_CORES:
        return None
    else:
        in_use = loader.workers or loading.slowdown.seconds / timing.step
        room = min(int(share + 0.5), int(in_use + idle + 0.5))
    count = min(max(needed, 2, loader.workers + 1), room, MOST_SPAWNED if loader.spawns else MOST_WORKERS)
    return count if count > loader.workers else None


def advice(facts: Facts, loading: Loading, loader: Loader, otherwise: str = CHEAPER) -> tuple[Fix, int | None]:
    """The fix, and the number of workers that it asks for."""
    job = loading.slowdown.job
    instead = loading.framework.without_workers(job, loader, facts.machine.system) or _obstacle(loading, loader)
    count = None if instead else suggested_workers(loading, loader)
    edit = loading.framework.set_loader(job, loader, _options(loader, count)) if count else None
    if not edit:
        return Fix(instead or f"{_why_no_more(job, loader, count)} {otherwise}".strip()), None
    text = [f"Load in the background, with {counted(count or 0, 'worker')}."]
    edits = list(dict.fromkeys([edit, *_for_the_others(loading, loader, count or 0)]))
    if loader.spawns:
        text.append(_SPAWNING if not job.notebook else f"{_SPAWNING} {_NOTEBOOK}")
    if loader.spawns and not job.notebook and not job.guarded and not loader.workers:
        text.append("They import the script again, so first move its work into main(), under a guard.")
        edits.append(GUARD)
    if not loader.workers:
        text.append("Random augmentations will draw other numbers.")
    if "persistent_workers" in edit.code:
        text.append("Leave persistent_workers out if the job changes its dataset between epochs.")
    if not _is_enough(loading, loader, count or 1):
        text.append(f"That will not remove all of the wait. {otherwise}")
    return Fix(" ".join(text), edits=tuple(edits)), count


def _for_the_others(loading: Loading, primary: Loader, count: int) -> Iterator[Edit]:
    """The gain counts the wait for validation's batches too."""
    job = loading.slowdown.job
    for loader in job.loaders:
        alike = loader is not primary and not loader.workers and loader.builder == primary.builder
        if alike and loader.wait > ALSO_WAITS * loading.slowdown.seconds and not _obstacle(loading, loader):
            edit = loading.framework.set_loader(job, loader, _options(loader, count))
            if edit and edit.location != loading.place:
                yield edit


def _options(loader: Loader, count: int) -> dict[str, object]:
    return {"num_workers": count, **({} if loader.persistent else {"persistent_workers": True})}


_SPAWNING = (
    "On this system each worker is a new Python that takes seconds to start, so more can be slower: keep them few "
    "and persistent, and time it. The dataset and collate_fn are pickled for it, so they may hold no lambda."
)
_NOTEBOOK = "They cannot import a class from a notebook cell, so move the dataset into a .py file."


def _is_enough(loading: Loading, loader: Loader, count: int) -> bool:
    return (
        loader.batch_seconds or 0
    ) * loader.batches / count <= HEADROOM * loading.slowdown.timing.step / loading.slowdown.gain


def _why_no_more(job: Job, loader: Loader, count: int | None) -> str:
    if count and loader.maker and not loader.builder:
        return f"A library makes this loader. If it has an option for the number of workers, set that to {count}."
    if count or job.cores is None:
        return ""
    if loader.spawns and loader.workers >= MOST_SPAWNED and (job.cores.idle or 0) >= MIN_IDLE_CORES:
        return "On this system each worker is a whole new Python, and a higher number is as often slower as faster."
    grant = " Or ask Slurm for more cores (--cpus-per-task)." if "Slurm" in (job.cores.limited_by or "") else ""
    return f"Leave num_workers as it is: no whole core is free for another worker.{grant}"


def _obstacle(loading: Loading, loader: Loader) -> str | None:
    job = loading.slowdown.job
    if loader is loading.loader and loading.in_sampler:
        return (
            "The sampler runs in the main process, so more workers will not help. Make it cheaper, or move its work "
            "into the dataset, where workers can do it."
        )
    if loader.on_gpu or any(call.in_loader for call in job.calls):
        return (
            "The dataset works with tensors on the GPU, which workers cannot do. If all the data is there already, "
            "drop the loader and slice whole batches: x[indices]. Otherwise keep the dataset on the CPU, and move "
            "each batch in the loop."
        )
    if loader.holds_file and not loader.workers:
        return (
            "Workers would help, but the dataset keeps a file or connection open, and workers that share it read wrong "
            f"data. First open it in __getitem__, on first use; then set num_workers. {CHEAPER}"
        )
    if loader.dataset in IN_MEMORY:
        return (
            "The data is already in memory, and the time goes to fetching it one sample at a time. Drop the loader "
            "and slice whole batches: for indices in torch.randperm(len(x)).split(batch_size): x[indices]. If the "
            "tensors fit on the GPU, move them there once."
        )
    if loader is loading.loader and loading.is_in_transit:
        return (
            "The workers keep up, and the time goes to passing their batches to the main process. Each tensor is "
            "passed by itself, so return few and small ones: stack lists in collate_fn, and keep images as uint8. If "
            "the samples are cheap to make, try num_workers=0."
        )
    if loader.iterable and loader.workers <= 1:
        one = "" if loader.workers else "One worker would load while the GPU works. "
        return (
            f"{one}Several workers each get all the data of an IterableDataset, unless it splits it by "
            f"torch.utils.data.get_worker_info(): add more only once it does. {CHEAPER}"
        )
    return None
