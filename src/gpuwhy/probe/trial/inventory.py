"""Notes every loader that a trial makes, used or not, with whatever would make workers wrong for it."""

from __future__ import annotations

import functools
import os
import pickle
import types
import weakref
from typing import Any, Callable

from ..journal import Journal
from ..patches import Patches
from ..stacks import Stacks
from ..timing.loaders import MOST_PARTS, holds_file, holds_gpu_tensors, layers, start_method
from ..wrapping import wrap_as
from .overrides import repeats_with_workers

MOST_LOADERS = 100
_SENT = ("collate_fn", "worker_init_fn", "dataset")  # to each worker
_GENERATORS = ("Generator", "RandomState", "Random")


class LoaderInventory:
    def __init__(self, journal: Journal, stacks: Stacks) -> None:
        self._journal, self._stacks = journal, stacks
        self._seen: dict[tuple[int, type], int] = {}  # the id of each loader's dataset
        self._states: dict[int, dict[Any, Any]] = {}  # by that id

    def watch(self, torch: Any, patches: Patches) -> None:
        loader = torch.utils.data.DataLoader
        patches.observe(loader, "__init__", after=lambda args, _: self._made(args[0]))
        patches.observe(loader, "__iter__", before=lambda args, _: self._epoch_begins(args[0]))

    def _made(self, loader: Any) -> None:
        dataset = loader.dataset
        key = (self._stacks.here(), type(dataset))
        if key in self._seen or len(self._seen) >= MOST_LOADERS:
            return
        self._seen[key] = id(dataset)
        self._journal.add(
            "made",
            stack=key[0],
            kind=type(loader).__name__,
            dataset=type(dataset).__name__,
            repeats=repeats_with_workers(dataset),
            on_gpu=holds_gpu_tensors(dataset),
            holds_file=holds_file(dataset),
            unpicklable=start_method(loader) != "fork" and not loader.num_workers and _unpicklable(loader),
            told_the_epoch=any(hasattr(layer, "set_epoch") for layer in layers(dataset)),
            draws=loader.num_workers < 2 and _holds_generator(dataset) and not _reseeds(loader.worker_init_fn),
        )

    def _epoch_begins(self, loader: Any) -> None:
        """Workers that persist would not see what the job changes in the dataset between epochs.

        This goes by the dataset, since a framework may iterate its own copy of the user's loader.
        """
        inner = {id(layer): layer for layer in layers(loader.dataset)}
        stacks = [stack for (stack, _), dataset in self._seen.items() if dataset in inner]
        if not stacks:
            return
        before = self._states.setdefault(id(loader.dataset), {})
        now = _state(loader.dataset)
        if any(now.get(name) != value and value is not None for name, value in before.items()):
            for stack in stacks:
                self._journal.add("altered", stack=stack)
        before.update(now)


def _state(dataset: Any) -> dict[Any, Any]:
    return {
        (id(layer), name): value if _is_plain(value) else id(value)
        for layer in layers(dataset)
        for name, value in getattr(layer, "__dict__", {}).items()
    }


def against_workers(option: Callable[[str], Any], wanted: int) -> str | None:
    """Why a loader that is being made with these options must not get so many. One that has some can take them."""
    dataset, given = option("dataset"), option("num_workers") or 0
    loader = types.SimpleNamespace(**{name: option(name) for name in (*_SENT, "multiprocessing_context")})
    reason = None
    if wanted > max(1, given) and repeats_with_workers(dataset):
        reason = "is an IterableDataset, and each worker would repeat all of its data"
    elif wanted > given and given < 2 and _holds_generator(dataset) and not _reseeds(loader.worker_init_fn):
        reason = "has a random generator of its own, whose numbers every worker would repeat"
    elif wanted > given and given < 2 and holds_file(dataset):
        reason = "keeps a file or connection open, and workers that share it would read wrong data"
    elif wanted and not given and holds_gpu_tensors(dataset):
        reason = "holds tensors on the GPU, which workers cannot use"
    elif wanted and not given and start_method(loader) != "fork" and (part := _unpicklable(loader)):
        reason = f"needs a {part} that cannot be pickled, as workers on this system require"
    return reason and f"{type(dataset).__name__} {reason}"


@functools.lru_cache(maxsize=None)
def renew_workers_on_change(kind: Any) -> None:
    """Workers that persist hold an old copy of the dataset, so they are started anew once the job has changed it."""
    original = kind.__iter__
    states: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def __iter__(loader: Any) -> Any:
        if getattr(loader, "persistent_workers", False):
            now = _state(loader.dataset)
            if states.get(loader, now) != now:
                loader._iterator = None
            states[loader] = now
        return original(loader)

    kind.__iter__ = wrap_as(__iter__, kind, "__iter__")


def _holds_generator(value: Any, depth: int = 5) -> bool:
    """Every worker gets a copy of such a one, in the same state. It may lie in a transform, inside a list of them."""
    if type(value).__name__ in _GENERATORS:
        return True
    if not depth or isinstance(value, (type, types.ModuleType)):
        return False
    parts = value[:8] if type(value) in (list, tuple) else list(getattr(value, "__dict__", {}).values())[:MOST_PARTS]
    return any(_holds_generator(part, depth - 1) for part in parts if not _is_plain(part))


def _reseeds(worker_init_fn: Any) -> bool:
    return "dataset" in getattr(getattr(worker_init_fn, "__code__", None), "co_names", ())


def _is_plain(value: Any) -> bool:
    return value is None or type(value) in (bool, int, float, str)


class _WithoutArrays(pickle.Pickler):
    def persistent_id(self, value: Any) -> int | None:
        return 0 if type(value).__name__ in ("Tensor", "ndarray", "memmap", "DataFrame") else None


def _unpicklable(loader: Any) -> str | None:
    """A worker that is a new Python is sent these by pickle."""
    with open(os.devnull, "wb") as nowhere:
        for name in _SENT:
            try:
                _WithoutArrays(nowhere).dump(getattr(loader, name))
            except RuntimeError:  # a shared value or a lock, which can be sent to a process that is being started
                continue
            except Exception:
                return name
    return None
