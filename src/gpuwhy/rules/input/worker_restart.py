from __future__ import annotations

from gpuwhy import frameworks
from gpuwhy.advice.speed import gains
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job, Loader
from gpuwhy.report import Finding, Fix
from gpuwhy.rules import speed
from gpuwhy.rules.rule import Rule
from gpuwhy.units import counted, duration, times

DOC = """\
A loader stops its workers at the end of every epoch and starts new ones, and the GPU waits meanwhile. It is worst on
Windows and macOS, and on Linux from Python 3.14, where each worker is a new Python that imports torch again.

`persistent_workers=True` keeps them. They then keep their own copy of the dataset too, so a change that the main
process makes to it between epochs no longer reaches them."""

_KEEP = (
    "Keep the workers from one epoch to the next. They will not see changes that you make to the dataset in between."
)


def check(facts: Facts) -> Finding | None:
    job = facts.job
    loaders = [loader for loader in job.loaders if loader.restart_wait] if job else []
    slowdown = gains.slowdown_of(
        job, job.costs_of("loading") if job else (), sum(loader.restart_wait for loader in loaders)
    )
    if not job or not slowdown or not slowdown.matters:
        return None
    loaders.sort(key=lambda loader: -loader.restart_wait)
    primary = loaders[0]
    place = frameworks.named(primary.builder).loader_place(job, primary)
    each = primary.restart_wait * slowdown.timing.steps / primary.restarts
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        f"The loader starts new workers for every epoch. Up to {times(slowdown.gain)} faster without that.",
        (
            f"Stopping and starting {counted(primary.workers, 'worker')} takes {duration(each)} an epoch, which is "
            f"{slowdown.seconds / slowdown.timing.step:.0%} of the run.",
            "Each is a new Python, which imports torch and the script again." if primary.spawns else None,
        ),
        place,
        _fix(job, [loader for loader in loaders if loader.restart_wait > primary.restart_wait / 5]),
    )


def _fix(job: Job, loaders: list[Loader]) -> Fix:
    changes = [
        frameworks.named(loader.builder).set_loader(job, loader, {"persistent_workers": True}) for loader in loaders
    ]
    edits = tuple(dict.fromkeys(filter(None, changes)))
    if not edits:
        maker = loaders[0].builder or "The library that makes this loader"
        return Fix(f"{maker} cannot keep its workers. Use fewer (try num_workers=0), or make epochs longer.")
    inside = " If the loader is made inside the loop over epochs, make it once, before the loop."
    return Fix(_KEEP + inside * (loaders[0].builder is None), edits=edits)


RULE = Rule("worker-restart", "The loader starts new workers for every epoch", DOC, check, speed.OUTRANKS)
