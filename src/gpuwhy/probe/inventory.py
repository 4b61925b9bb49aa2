"""Records each DataLoader that the job makes, used or not, and whether the job changes its dataset as it runs."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

from . import datasets
from .journal import Journal

MOST_LOADERS = 100


class _Entry:
    def __init__(self, stack: int | None) -> None:
        self.stack = stack
        self.dataset: Any = lambda: None  # a weak reference
        self.identity = 0
        self.state: dict[Any, Any] | None = None  # when its last epoch began
        self.sizes: dict[Any, Any] = {}
        self.recorded: set[str] = set()


class LoaderInventory:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._entries: dict[tuple[int | None, type], _Entry] = {}

    def made(self, loader: Any, stack: int | None) -> None:
        dataset = vars(loader).get("dataset")
        entry = self._entries.get((stack, type(dataset)))
        if entry and entry.state is not None and stack is not None:
            self._record(entry, "remade")
        if entry or len(self._entries) >= MOST_LOADERS:
            return
        entry = self._entries[stack, type(dataset)] = _Entry(stack)
        entry.identity = id(dataset)
        with contextlib.suppress(TypeError):  # a list has no weak reference, and no attributes either
            entry.dataset = weakref.ref(dataset)
        self._journal.add("made", stack=stack, kind=type(loader).__name__, **datasets.traits(vars(loader).get))

    def epoch_begins(self, dataset: Any) -> None:
        """This goes by the dataset, since a framework may iterate its own copy of the user's loader."""
        inner = {id(layer): layer for layer in datasets.layers(dataset)}
        for entry in self._entries.values():
            if entry.identity in inner and "altered" not in entry.recorded:
                before, entry.state = entry.state, datasets.state(inner[entry.identity])
                self._compare_sizes(entry)
                if before is not None:
                    altered = any(value is not None and entry.state.get(key) != value for key, value in before.items())
                    self._record(entry, "altered" if altered else "same")

    def finish(self) -> None:
        for entry in self._entries.values():
            if entry.state is not None:
                self._compare_sizes(entry)

    def _compare_sizes(self, entry: _Entry) -> None:
        before, entry.sizes = entry.sizes, datasets.sizes(entry.dataset())
        if any(entry.sizes.get(key, size) != size for key, size in before.items()):
            self._record(entry, "grown")

    def _record(self, entry: _Entry, course: str) -> None:
        if course not in entry.recorded:
            entry.recorded.add(course)
            self._journal.add("dataset", stack=entry.stack, course=course)
