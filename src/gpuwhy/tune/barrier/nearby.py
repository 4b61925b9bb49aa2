"""The files that a job is most likely to write to, for what cannot cover a whole disk."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import os
from typing import Iterable, Iterator

from gpuwhy.tune.barrier.base import Terms, outermost

MOST_HELD = 20_000
CROWDED = 500  # entries, from which a folder is taken for a dataset
_OF_PROGRAMS = ("__pycache__", "AppData")  # which keep writing there
_INSTALLED = ("pyvenv.cfg", "conda-meta", "HEAD")  # what an environment or a repository's store holds


def folders(roots: Iterable[str], most: int) -> Iterator[tuple[str, list[os.DirEntry[str]] | None]]:
    """Each with its entries, up to so many in all, and with None if that leaves no room for them.

    Parents come first, shallow folders before deep ones, and what lies in datasets and environments last.
    """
    waiting = [(0, root) for root in outermost(roots)]
    while waiting:
        rank, folder = heapq.heappop(waiting)
        room, found = most if rank >= CROWDED else min(most, CROWDED), []
        with contextlib.suppress(OSError), os.scandir(folder) as listing:
            found = list(itertools.islice(listing, room + 1))
        if rank < CROWDED and (len(found) > room or any(entry.name in _INSTALLED for entry in found)):
            heapq.heappush(waiting, (rank + CROWDED, folder))
        elif len(found) > room:
            yield folder, None
        else:
            most -= len(found)
            yield folder, found
            for entry in filter(is_folder, found):
                if entry.name not in _OF_PROGRAMS:
                    heapq.heappush(waiting, (rank + 1, entry.path))


def files(roots: Iterable[str], most: int) -> tuple[list[str], bool]:
    """And whether those are all."""
    listed = [found for _, found in folders(roots, most)]
    return [entry.path for found in listed for entry in found or () if not is_folder(entry)], None not in listed


def to_hold(terms: Terms) -> tuple[list[str], bool]:
    """The files that are held open on Windows, and whether those are all."""
    paths, whole = files([terms.project, *terms.named], MOST_HELD)
    return [path for path in paths if not terms.is_cache(path)], whole


def is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False)
