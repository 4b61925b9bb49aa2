from __future__ import annotations

import re
from typing import Sequence

from gpuwhy.advice.speed import workers
from gpuwhy.advice.speed.crowding import crowded_lines
from gpuwhy.advice.speed.data_wait import Loading, loading_of
from gpuwhy.facts import Facts
from gpuwhy.location import Location
from gpuwhy.prose import uncapitalised
from gpuwhy.report import Confidence, Finding, Fix
from gpuwhy.rules import by_time, speed
from gpuwhy.rules.input import input_bound_logged
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration, times

DOC = """\
The GPU is idle while the next batch is being read, decoded or augmented. In `nvidia-smi` this looks like short bursts
of work. A slow loader that is hidden behind queued kernels is not reported.

Loader workers help when cores are idle, or when loading mostly waits. With every core busy, only cheaper samples help.
On Windows and macOS a worker takes seconds to start, so a few persistent ones are best. With or without a DataLoader,
the finding names the line that makes the data, also when it runs in a worker. Where the workers keep up and the time
goes to passing their batches on, or to a sampler, it says so."""

MOST_PARTS = 4

_NO_LOADER = (
    "Unless a batch depends on the model's last output, make it in the background: put this work in a Dataset, and "
    "read it through DataLoader(dataset, "
    "batch_size=..., num_workers={count}, persistent_workers=True)."
)

_IN_LIBRARY = (
    "The library prepares each batch itself, between its calls of the model. If it has an option for workers, raise "
    "that. Otherwise only inputs that are cheaper to prepare will help."
)

# Sources that a DataLoader's workers cannot share, or run ahead of.
_LIVE_SOURCES = (
    (
        r"env\w*\.(step|reset)\(",
        "The next input depends on the model's last output, so it cannot be made in advance. Step several "
        "environments at once (a vectorised environment), and give the model all their states as one batch.",
    ),
    (
        r"\b(cap|cam|video|stream|sock|queue)\w*\.(read|grab|get|recv)\w*\(",
        "Read in a thread of its own, which fills a queue while the GPU works. A live source gives no more than its "
        "rate.",
    ),
)


def check(facts: Facts) -> Finding | None:
    if facts.job is None:
        return input_bound_logged.check(facts)
    if facts.job.period:
        return by_time.input_bound(facts)
    loading = loading_of(facts.job)
    if (
        not loading
        or not loading.slowdown.matters
        or loading.is_pinned
        or loading.slowdown.top in crowded_lines(facts.job)
    ):
        return None
    slowdown, loader, hot = loading.slowdown, loading.loader, loading.hot
    fix, count = workers.advice(facts, loading, loader) if loader else (_without_loader(facts, loading), None)
    waiter = "The model" if facts.job.device == "cpu" else "The GPU"
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        f"{waiter} waits for data. Up to {times(slowdown.gain)} faster without the wait.",
        (f"Loading takes {slowdown.in_figures}.", line_in_words(loading), loader_in_words(loading)),
        hot.location if hot else loading.place or slowdown.top.location,
        fix,
        num_workers=loader and loader.workers,
        suggested_workers=count,
    )


def finding(
    summary: str,
    evidence: Sequence[str],
    location: Location | None,
    fix: Fix,
    confidence: Confidence,
    **data: object,
) -> Finding:
    return Finding(RULE.id, "warning", confidence, summary, tuple(evidence), location, fix, data)


def line_in_words(loading: Loading) -> str | None:
    if not loading.lines:
        return None
    line, loader = loading.lines[0], loading.loader
    share = line.seconds / (sum(other.seconds for other in loading.lines) or 1)
    if loading.in_sampler:
        place = f", at {line.location}{speed.where(line)}" if loading.hot else ""
        return f"Most of that goes to the loader's sampler{place}."
    whose = "that time"
    if loader and loader.workers and loader.batch_seconds:
        whose = f"the {duration(loader.batch_seconds)} that a worker needs for a batch"
    if loading.is_in_transit:
        return f"That is far more than {whose}."
    if loading.hot:
        return f"{share:.0%} of {whose} goes to {line.location}{speed.where(line)}."
    parts = [f"{share * part:.0%} in {call.rpartition('.')[2]}()" for call, part in line.parts[:MOST_PARTS]]
    most = share * sum(part for _, part in line.parts[:MOST_PARTS]) >= 0.5
    return f"{whose.capitalize()} is spent in library code: {', '.join(parts)}." if most else None


def loader_in_words(loading: Loading) -> str:
    loader, cores = loading.loader, workers.cores_in_words(loading.slowdown.job)
    if loading.is_handed_over:
        return f"The batches come from another thread or process, and {cores}."
    if not loader:
        return f"The batches are made in the same thread that runs the model, and {cores}."
    made = f" {'made' if loader.made_at or loader.builder else 'used'} at {loading.place}" if loading.place else ""
    return f"The loader{made} has num_workers={loader.workers}, and {cores}."


def _is_librarys_loop(loading: Loading) -> bool:
    """One call of the user's both prepares the batches and runs the model, as `encode(texts)` does."""
    top, job = loading.slowdown.top, loading.slowdown.job
    return any(model.called_at == top.location and model.by_library for model in job.models[:1])


def _without_loader(facts: Facts, loading: Loading) -> Fix:
    cores, job = loading.slowdown.job.cores, loading.slowdown.job
    hot = loading.slowdown.top
    lines = " ".join(place.code or "" for place in (hot.location, hot.caller) if place)
    for pattern, advice in _LIVE_SOURCES:
        if re.search(pattern, lines):
            return Fix(advice)
    if loading.is_handed_over:
        return Fix(workers.CHEAPER)
    if _is_librarys_loop(loading):
        return Fix(_IN_LIBRARY)
    if job.loaders:
        return Fix(
            f"This work is done in the main process, outside the loader. Move it into the dataset. {workers.CHEAPER}"
        )
    if not cores or (not loading.waits and (cores.idle or 0) < workers.MIN_IDLE_CORES):
        return Fix(workers.CHEAPER)
    text = _NO_LOADER.format(count=max(1, min(4, int(cores.usable))))
    if facts.machine.system in ("windows", "macos"):
        text += " On this system the script then needs a __main__ guard."
    return Fix(text if loading.waits else f"{text} Or: {uncapitalised(workers.CHEAPER)}")


RULE = Rule("input-bound", "The GPU waits for data", DOC, check, speed.OUTRANKS)
