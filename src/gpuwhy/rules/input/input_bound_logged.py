"""The signs of a wait for data in a training log, and in samples of GPU utilization."""

from __future__ import annotations

from statistics import fmean

from gpuwhy.facts.logs import GpuTrace

# A log's data time is the host's. Queued kernels can cover a short wait, so a small share proves nothing.
MIN_DATA_SHARE = 0.25
MIN_SAMPLES = 5
IDLE, BURST = 0.1, 0.25  # a sample's GPU utilization
MIN_IDLE_SAMPLES = 0.25
MAX_MEAN_BUSY = 0.65
MIN_JOB_MEMORY = 400 << 20  # less than any CUDA job holds: such bursts are the desktop's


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
