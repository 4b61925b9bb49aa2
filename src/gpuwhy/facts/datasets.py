"""A DataLoader as it was made, whether or not the job then used it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from gpuwhy.location import Location


@dataclass(frozen=True)
class MadeLoader:
    stack: int | None
    frames: tuple[Location, ...]  # the user's, innermost first
    kind: str  # the loader's class
    dataset: str
    repeats: bool = False  # each worker would give all the data
    on_gpu: bool = False
    holds_file: bool = False
    unpicklable: str | None = None  # the argument that a spawned worker could not be sent
    draws: bool = False  # from a random generator of its own
    grows: bool = False  # a container in it changes as the job runs
    changes: bool | None = None  # between epochs, as by set_epoch(); None if there was only one
    remade: bool = False  # the job makes a new loader for each epoch

    def is_at(self, places: Sequence[Sequence[tuple[str, int, int]]]) -> bool:
        """A place is a file with a first and a last line, and then those of its callers."""

        def passes(file: str, first: int, last: int) -> bool:
            return any(frame.file == file and first <= (frame.line or 0) <= last for frame in self.frames)

        return any(all(passes(*span) for span in place) for place in places)
