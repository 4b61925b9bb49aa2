"""The GPU's utilization: from the probe's samples and held steps, and from NVML."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median
from typing import Sequence

from gpuwhy.analyse.costs import Site
from gpuwhy.analyse.kinds import activity_of
from gpuwhy.analyse.steady import Steady
from gpuwhy.record.reader import Event, Events

DISAGREEMENT = 0.12
MIN_PERIODS = 3
FORWARD_ONLY = 1 / 3  # of a training step's GPU time


@dataclass(frozen=True)
class Busy:
    share: float
    source: str
    range: tuple[float, float] | None = None


def measure(process: Events, steady: Steady, sites: Sequence[Site], nvml: tuple[float, float] | None) -> Busy | None:
    """`nvml` is its reading, and the share of the steady run that it covers."""
    own = _from_probe(process, steady, sites)
    if own is None or nvml is None:
        return own or (Busy(nvml[0], "NVML") if nvml else None)
    reading, coverage = nvml
    share = reading if coverage > 0.9 else coverage * reading + (1 - coverage) * own.share
    low, high = sorted((reading, own.share))
    return Busy(share, f"NVML and {own.source}", (low, high) if high - low > DISAGREEMENT and coverage > 0.5 else None)


def _from_probe(process: Events, steady: Steady, sites: Sequence[Site]) -> Busy | None:
    """Samples miss short kernels, and held steps can miss a segment. Both err low, so the higher is the better."""
    if not sites or not all(interval["on_gpu"] for interval in steady.intervals):
        return None
    step = steady.total("span") / steady.steps
    sampled = max(0.0, 1 - sum(site.idle for site in sites) / step)
    holds = process.all("hold")
    if not holds:
        return Busy(sampled, "samples")
    trained = steady.total("trained") / steady.steps
    doubtful = sum(site.idle if _may_launch(site) else site.late for site in sites) / step
    share = max(sampled, min(_per_step(holds, "least", trained) / step, sampled + doubtful, 1.0))
    # Samples gather where a job waits for the GPU, and so overrate one that waits very often.
    waiting = sum(site.seconds for site in sites if site.kind in ("waiting", "copying")) / step
    if all(hold["whole"] and hold["segments"] > 20 for hold in holds):
        share = min(share, max(_per_step(holds, "most", trained) / step, share - waiting))
    return Busy(share, "CUDA events")


def _may_launch(site: Site) -> bool:
    return site.kind != "loading" and (site.kind != "other" or activity_of(site.stack) in (None, "torch"))


def _per_step(holds: Sequence[Event], bound: str, trained: float) -> float:
    training = [hold[bound] for hold in holds if hold["trained"]]
    other = [hold[bound] for hold in holds if not hold["trained"]]
    for_training = median(training) if training else median(other)
    return float(trained * for_training + (1 - trained) * (median(other) if other else FORWARD_ONLY * for_training))


def nvml_reading(periods: Sequence[Sequence[float]], steady: Steady) -> tuple[float, float] | None:
    """Only the sampling periods that lie wholly in the steady run count."""
    windows = steady.windows
    inside = [period for period in periods if any(start <= period[0] and period[1] <= end for start, end in windows)]
    seconds = sum(end - start for start, end, _ in inside)
    if len(inside) < MIN_PERIODS or not seconds:
        return None
    share = sum((end - start) * share for start, end, share in inside) / seconds
    return share, min(1.0, seconds / steady.total("span"))
