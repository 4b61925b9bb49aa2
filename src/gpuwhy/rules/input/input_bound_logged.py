"""`input-bound`, as far as a training log or nvidia-smi's samples can show it."""

from __future__ import annotations

from statistics import fmean

from gpuwhy.facts import Facts
from gpuwhy.facts.logs import GpuTrace, StepLog
from gpuwhy.report import Finding, Fix
from gpuwhy.units import counted, duration

# A log's data time is the host's. Queued kernels can cover a short wait, so a small share proves nothing.
MIN_DATA_SHARE = 0.25
MIN_SAMPLES = 5
IDLE, BURST = 0.1, 0.25  # a sample's GPU utilization
MIN_IDLE_SAMPLES = 0.25
MAX_MEAN_BUSY = 0.65
MIN_JOB_MEMORY = 400 << 20  # less than any CUDA job holds: such bursts are the desktop's

_WORKERS = {
    "mmengine": "train_dataloader.num_workers in the config (with persistent_workers=True)",
    "mmcv": "data.workers_per_gpu in the config",
    "detectron2": "DATALOADER.NUM_WORKERS",
    "timm": "--workers",
    "imagenet": "--workers",
    "other": "the DataLoader's num_workers",
}
_OTHERWISE = (
    "If the cores are already full, make each sample cheaper (resize or cache it once); if the data is on a network "
    "or spinning disk, copy it to a local SSD. `gpuwhy run` before your training command names the slow line."
)


def check(facts: Facts) -> Finding | None:
    if facts.logs.steps and facts.logs.steps.steady:
        return _from_steps(facts.logs.steps, facts)
    starved = [trace for trace in facts.logs.traces if in_bursts(trace)]
    return _from_samples(starved[0], facts) if starved else None


def _from_steps(log: StepLog, facts: Facts) -> Finding | None:
    if log.data_share < MIN_DATA_SHARE:
        return None
    speedup = 1 / max(1 - log.data_share, 0.01)
    figures = f"Waiting for data takes {duration(log.data)} of a {duration(log.step)} step"
    return Finding(
        "input-bound",
        "warning",
        "measured",
        f"Training waits for data {log.data_share:.0%} of the time. Up to {speedup:.1f}x faster without the wait.",
        (f"{figures}, over {counted(log.lines, 'logged line')}.", *facts.quotes.get("steps", ())),
        fix=Fix(f"If CPU cores are idle, raise {_WORKERS[log.framework]}. {_OTHERWISE}"),
        data={"speedup": round(speedup, 2), "data_share": round(log.data_share, 3)},
    )


def in_bursts(trace: GpuTrace) -> bool:
    """One pause may be an epoch's end or a checkpoint; starving shows as pause after pause."""
    busy = trace.working
    held = [reading.memory_used for reading in trace.readings if reading.memory_used is not None]
    if len(busy) < MIN_SAMPLES or (held and max(held) < MIN_JOB_MEMORY) or max(busy) < BURST:
        return False
    pauses = sum(before > IDLE >= after for before, after in zip(trace.busy, trace.busy[1:]))
    idle = sum(share <= IDLE for share in busy) / len(busy)
    recurs = pauses >= 3 or (pauses == 2 and (idle >= 0.5 or trace.busy[-1] > IDLE))
    return recurs and idle >= MIN_IDLE_SAMPLES and fmean(busy) <= MAX_MEAN_BUSY


def _from_samples(trace: GpuTrace, facts: Facts) -> Finding:
    busy = trace.working
    idle = sum(share <= IDLE for share in busy)
    figures = f"{trace.label} is idle in {idle} of {len(busy)} samples and peaks at {max(busy):.0%}."
    return Finding(
        "input-bound",
        "warning",
        "likely",
        f"The GPU works in bursts and is busy {fmean(busy):.0%} of the time, as when it waits for data.",
        (f"{figures} Other work on the CPU between steps looks the same.", *facts.quotes.get("samples", ())),
        fix=Fix(f"If CPU cores are idle, raise {_WORKERS['other']}. {_OTHERWISE}"),
    )
