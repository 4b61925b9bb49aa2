"""What the trials were seen to do to files, or were kept from doing."""

from __future__ import annotations

import contextlib
import os
import tempfile
from dataclasses import fields
from typing import Collection, Iterator

from gpuwhy.tune.barrier import nearby
from gpuwhy.tune.barrier.base import Effects, Terms, is_within, outermost
from gpuwhy.units import counted

MOST_NAMED = 4
MOST_COMPARED = 5000
_SENTENCES = {
    "held": "The trials would have changed or removed {}, and were kept from it.",
    "dropped": "What the trials made was thrown away: {}.",
    "left": "The trials made {}, which could not be removed.",
    "cached": "What the trials added to these caches stays: {}.",
    "copied": "The job opens {} for update, so each trial read a copy, whose speed may differ.",
    "unsent": "The trials were kept from sending to {}. If the job gets its data so, --network lets all of it through.",
    "streamed": "Steps made GET requests to {}, which did arrive. gpuwhy's gateway may have slowed them.",
}


class Traces:
    def __init__(self, terms: Terms, scratch: str) -> None:
        self._terms, self._scratch = terms, scratch
        self._seen: dict[str, set[str]] = {field.name: set() for field in fields(Effects)}
        self._compared: set[str] | None = None
        self._changed: set[str] = set()
        self._appeared: set[str] = set()
        self.set_aside: set[str] = set()  # the user's own edits to a patch that was taken back

    def add(self, effects: Effects) -> None:
        effects.cached = [cache for cache in self._terms.caches if any(is_within(one, cache) for one in effects.cached)]
        for name, seen in self._seen.items():
            seen.update(one for one in getattr(effects, name) if name == "cached" or not self._is_routine(one, name))

    def _is_routine(self, path: str, kind: str) -> bool:
        """Caches, and the temporary files that every job makes."""
        temporary = kind == "dropped" and os.path.dirname(path) == os.path.realpath(tempfile.gettempdir())
        return self._terms.is_cache(path) or (temporary and os.path.dirname(path) != self._terms.project)

    @contextlib.contextmanager
    def comparing(self) -> Iterator[None]:
        """Looks at the real files before and after a trial, whatever the barrier is believed to do."""
        before, whole = self._look()
        try:
            yield
        finally:
            self._compared = (self._compared or set()) | set(before)
            self._changed.update(path for path, state in before.items() if _state(path) != state)
            self._appeared.update(self._look()[0].keys() - before.keys() if whole else ())

    def _look(self) -> tuple[dict[str, object], bool]:
        terms = self._terms
        paths, whole = nearby.files([terms.project, *terms.named], MOST_COMPARED)
        ours = {_identity(descriptor) for descriptor in (1, 2)} - {None}  # gpuwhy's own output may go to a file
        others = (path for path in paths if not terms.is_cache(path) and path not in terms.shared)
        states = {path: _state(path) for path in others if not is_within(path, self._scratch)}
        return {path: state for path, state in states.items() if state and state[0] not in ours}, whole

    @property
    def refused_to_send(self) -> bool:
        return bool(self._seen["unsent"])

    def of_the_real_files(self) -> Iterator[str]:
        if self._changed:
            yield f"While a trial ran, it or another program changed or removed {_named(self._changed)}."
        elif self._compared:
            files = counted(len(self._compared), "file")
            yield f"gpuwhy compared {files} near the job before and after each trial, and none had changed."
        if self._appeared:
            yield f"While a trial ran, it or another program made {_named(self._appeared)}, left in place."

    def in_words(self) -> Iterator[str]:
        yield from self.of_the_real_files()
        seen = {**self._seen, "held": {path for path in self._seen["held"] if path not in self._changed}}
        yield from (sentence.format(_named(seen[name])) for name, sentence in _SENTENCES.items() if seen[name])
        if self.set_aside:
            yield f"You edited a file while its patch was measured. That version is kept as {_named(self.set_aside)}."


def _state(path: str) -> tuple[object, ...] | None:
    with contextlib.suppress(OSError):
        found = os.lstat(path)
        return (found.st_dev, found.st_ino), found.st_size, found.st_mtime_ns, found.st_mode
    return None


def _identity(descriptor: int) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        found = os.fstat(descriptor)
        return found.st_dev, found.st_ino
    return None


def _named(paths: Collection[str]) -> str:
    """Those in the current folder first."""
    here = os.path.join(os.path.realpath(""), "")
    ordered = sorted(outermost(paths), key=lambda path: not path.startswith(here))
    shown = [path[len(here) :] if path.startswith(here) else path for path in ordered[:MOST_NAMED]]
    return ", ".join(shown) + (f" and {len(ordered) - MOST_NAMED:,} more" if len(ordered) > MOST_NAMED else "")
