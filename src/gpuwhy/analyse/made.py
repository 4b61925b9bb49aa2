"""Every loader that the diagnosis saw being made, used or not, and what would make workers wrong for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from gpuwhy.analyse.frames import Stacks
from gpuwhy.analyse.process import Subject
from gpuwhy.facts.job import Loader
from gpuwhy.location import Location


@dataclass(frozen=True)
class Made:
    stack: int
    frames: tuple[Location, ...]  # the user's, innermost first
    kind: str  # the loader's class
    dataset: str
    repeats: bool  # each worker would give all the data
    on_gpu: bool
    holds_file: bool
    unpicklable: str | None
    draws: bool  # from a random generator of its own
    changes: bool  # the job alters the dataset between epochs

    def is_at(self, places: Sequence[Sequence[tuple[str, int, int]]]) -> bool:
        def passes(file: str, first: int, last: int) -> bool:
            return any(frame.file == file and first <= (frame.line or 0) <= last for frame in self.frames)

        return any(all(passes(*span) for span in place) for place in places)

    def obstacle(self, workers: object) -> str | None:
        reasons = (
            (self.on_gpu, "holds tensors on the GPU, which workers cannot use"),
            (self.holds_file, "keeps a file or connection open, and workers that share it would read wrong data"),
            (self.repeats and workers != 1, "is an IterableDataset, and each worker would repeat all of its data"),
            (self.draws, "has a random generator of its own, whose numbers every worker would repeat"),
            (self.unpicklable, f"needs a {self.unpicklable} that cannot be pickled, as workers on this system require"),
        )
        return next((f"{self.dataset} {reason}" for applies, reason in reasons if applies and workers), None)


def made_in(subject: Subject) -> list[Made]:
    stacks = Stacks(subject.process)
    altered = {event["stack"] for event in subject.process.all("altered")}
    return [
        Made(
            event["stack"],
            tuple(frame.location for frame in stacks[event["stack"]].own),
            **{
                name: event[name]
                for name in ("kind", "dataset", "repeats", "on_gpu", "holds_file", "unpicklable", "draws")
            },
            changes=event["told_the_epoch"] or event["stack"] in altered,
        )
        for event in subject.process.all("made")
    ]


def made_for(subject: Subject, loader: Loader) -> list[Made]:
    """Those that the job used as this loader."""
    stacks = Stacks(subject.process)
    origins = {
        event["stack"]
        for event in subject.process.all("loader")
        if (stacks[event["stack"]].location, stacks[event["used_at"]].location) == (loader.made_at, loader.used_at)
        if all(event[name] == getattr(loader, name) for name in ("dataset", "workers", "batch_size"))
    }
    return [made for made in made_in(subject) if made.stack in origins]
