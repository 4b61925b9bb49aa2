from __future__ import annotations

from statistics import fmean
from typing import Sequence

from gpuwhy.advice.speed import loading as remedies
from gpuwhy.advice.speed.cores import cores_in_words
from gpuwhy.advice.speed.crowding import crowded_lines
from gpuwhy.advice.speed.data_wait import Loading, loading_of
from gpuwhy.facts import Facts
from gpuwhy.facts.logs import GpuTrace, StepLog
from gpuwhy.location import Location
from gpuwhy.report import Confidence, Finding, Fix
from gpuwhy.rules import by_time, speed
from gpuwhy.rules.input.input_bound_logged import IDLE, MIN_DATA_SHARE, in_bursts
from gpuwhy.rules.rule import Rule
from gpuwhy.units import counted, duration, times

DOC = """\
Data loading is the bottleneck: the GPU is idle while the next batch is read, decoded or augmented. In `nvidia-smi` this
looks like low utilization in short bursts. A slow loader that is hidden behind queued kernels is not reported.

DataLoader workers help when cores are idle, or when loading mostly waits. With every core busy, only cheaper samples
help. Workers are not advised for a dataset that they would read wrongly."""

MOST_PARTS = 4


def check(facts: Facts) -> Finding | None:
    if facts.job is None:
        log = facts.logs.steps
        starved = next(filter(in_bursts, facts.logs.traces), None)
        if log and log.steady:
            return _from_log(facts, log)
        return _from_samples(facts, starved) if starved else None
    period = by_time.period_of(facts)
    if period and not period.serves:
        return by_time.finding(RULE, facts, period, period.costs_of("loading"), remedies.in_background())
    loading = loading_of(facts.job)
    if not loading or not loading.slowdown.matters or loading.is_pinned:
        return None
    return None if loading.slowdown.top in crowded_lines(facts.job) else _from_steps(facts, loading)


def finding(
    summary: str, evidence: Sequence[str], location: Location | None, fix: Fix, confidence: Confidence, **data: object
) -> Finding:
    """For a job that was seen from outside."""
    return Finding(RULE.id, "warning", confidence, summary, tuple(evidence), location, fix, data)


def _from_steps(facts: Facts, loading: Loading) -> Finding:
    slowdown, loader, hot, remedy = loading.slowdown, loading.loader, loading.hot, remedies.for_wait(facts, loading)
    line = line_in_words(loading)
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        speed.bottleneck("Data loading", slowdown),
        (line, loader_in_words(loading)),
        hot.location if hot else loading.place or slowdown.top.location,
        remedy,
        key_evidence=int(bool(line) and not hot and not remedy.settings),
        num_workers=loader and loader.workers,
        suggested_workers=next((one.value for one in remedy.settings if one.name == "num_workers"), None),
    )


def _from_log(facts: Facts, log: StepLog) -> Finding | None:
    if log.data_share < MIN_DATA_SHARE:
        return None
    speedup = 1 / max(1 - log.data_share, 0.01)
    figures = f"Waiting for data takes {duration(log.data)} of a {duration(log.step)} step"
    return finding(
        f"Training waits for data {log.data_share:.0%} of the time. Up to {times(speedup)} faster without the wait.",
        (f"{figures}, over {counted(log.lines, 'logged line')}.", *facts.quotes.get("steps", ())),
        None,
        remedies.from_log(log.framework).as_fix(facts),
        "measured",
        speedup=round(speedup, 2),
        data_share=round(log.data_share, 3),
    )


def _from_samples(facts: Facts, trace: GpuTrace) -> Finding:
    busy = trace.working
    idle = sum(share <= IDLE for share in busy)
    figures = f"{trace.label} is idle in {idle} of {len(busy)} samples and peaks at {max(busy):.0%}."
    return finding(
        f"The GPU works in bursts and is busy {fmean(busy):.0%} of the time, as when it waits for data.",
        (f"{figures} Other work on the CPU between steps looks the same.", *facts.quotes.get("samples", ())),
        None,
        remedies.from_log("other").as_fix(facts),
        "likely",
    )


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
    loader, cores = loading.loader, cores_in_words(loading.slowdown.job)
    if not loader and loading.slowdown.job.profiled and not loading.is_handed_over:
        return "The GPU is idle while a DataLoader makes the next batch."
    if loading.is_handed_over:
        return f"The batches come from another thread or process, and {cores}."
    if not loader:
        return f"The batches are made in the same thread that runs the model, and {cores}."
    made = f" {'made' if loader.made_at or loader.builder else 'used'} at {loading.place}" if loading.place else ""
    return f"The loader{made} has num_workers={loader.workers}, and {cores}."


RULE = Rule("input-bound", "The GPU waits for data", DOC, check, speed.OUTRANKS)
