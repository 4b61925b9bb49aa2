"""The lines on which a job keeps the GPU idle, each with its share of the time."""

from __future__ import annotations

from dataclasses import replace

from gpuwhy.advice.speed.data_wait import loading_of
from gpuwhy.facts.job import Job
from gpuwhy.report import LineShare

MOST_LINES = 5
SMALLEST_LINE = 0.02


def lines_of(job: Job, smallest: float = SMALLEST_LINE, most: int = MOST_LINES) -> tuple[LineShare, ...]:
    """The wait for workers is shared out among the lines that they run."""
    step, loading, period = job.timing.step if job.timing else 1.0, loading_of(job), job.period
    costs = period.costs if period and not period.has_time_to_spare else job.costs
    shares = [LineShare(cost.idle / step, cost.kind, cost.location, inside=cost.inside) for cost in costs]
    if loading and loading.loader and loading.loader.workers and loading.hot and not loading.in_sampler:
        waiting = next(share for share in shares if share.kind == "loading")
        in_workers = min(waiting.share, loading.slowdown.idle / step)
        whole = sum(line.seconds for line in loading.lines)
        shares[shares.index(waiting)] = replace(waiting, share=waiting.share - in_workers)
        shares += [
            LineShare(in_workers * line.seconds / whole, "loading", line.location or loading.place, True, line.inside)
            for line in loading.lines
        ]
    shown = sorted((share for share in shares if share.share >= smallest), key=lambda share: -share.share)
    return tuple(replace(one, share=round(one.share, 3)) for one in shown[:most])
