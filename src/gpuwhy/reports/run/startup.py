"""Says what start-up went to, when it is a real part of the run."""

from __future__ import annotations

from typing import Iterator

from gpuwhy.facts.job import Job, StartupKind
from gpuwhy.units import duration

SHORTEST, SHARE = 10.0, 0.2  # seconds; of the run
SMALLEST_PART, MOST_PARTS = 0.08, 5

_WORDS: dict[StartupKind, str] = {
    "before_torch": "before this process imported torch",
    "imports": "imports",
    "network": "downloading",
    "data": "preparing data",
    "model": "making and loading the model",
    "cuda": "starting CUDA",
    "ranks": "waiting for the other ranks",
    "compiling": "compiling",
    "first_steps": "the first steps",
    "other": "other work",
}
_PLACED = ("network", "data", "model", "other")


def startup_in_words(job: Job, run_seconds: float) -> Iterator[str]:
    whole = job.startup or 0.0
    parts = [part for part in job.preparations if part.seconds >= SMALLEST_PART * whole][:MOST_PARTS]
    if parts and whole >= max(SHORTEST, SHARE * run_seconds):
        said = (
            f"{duration(part.seconds)} {_WORDS[part.kind]}"
            + (f" at {part.location}" if part.location and part.kind in _PLACED else "")
            for part in parts
        )
        yield f"Start-up took {duration(whole)}: {', '.join(said)}."
