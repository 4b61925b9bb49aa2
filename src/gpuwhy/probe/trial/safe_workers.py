"""Keeps `run --set` from changing a job's data when it gives a loader workers."""

from __future__ import annotations

import functools
import weakref
from typing import Any, Callable

from .. import datasets
from ..names import WORKER_OBSTACLES
from ..wrapping import wrap_as


def against_workers(option: Callable[[str], Any], wanted: int) -> str | None:
    """Why a loader that is being made with these options must not get so many. One that has some can take them."""
    found, given = datasets.traits(option), option("num_workers") or 0
    most = {"repeats": max(1, given), "draws": given, "holds_file": given if given < 2 else wanted}
    for name, reason in WORKER_OBSTACLES.items():
        if found.get(name) and wanted > most.get(name, wanted if given else 0):
            return f"{found['dataset']} {reason.format(found[name])}"
    return None


@functools.lru_cache(maxsize=None)
def renew_workers_on_change(kind: Any) -> None:
    """Workers that persist hold an old copy of the dataset, so they are started anew once the job has changed it."""
    original = kind.__iter__
    states: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def __iter__(loader: Any) -> Any:
        if getattr(loader, "persistent_workers", False):
            now = datasets.state(loader.dataset)
            if states.get(loader, now) != now:
                loader._iterator = None
            states[loader] = now
        return original(loader)

    kind.__iter__ = wrap_as(__iter__, kind, "__iter__")
