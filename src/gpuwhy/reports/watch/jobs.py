"""Hands each watched job, with its GPU's clocks, to the rules."""

from __future__ import annotations

from typing import Sequence

from gpuwhy.analyse.gpu_readings import live_trace_of
from gpuwhy.analyse.live.survey import Survey
from gpuwhy.collect.window import Moment
from gpuwhy.facts.logs import Logs
from gpuwhy.facts.machine import Gpu, Machine
from gpuwhy.facts.watched import Watched
from gpuwhy.rules.watched import states
from gpuwhy.rules.watched.states import Judged


def judged(
    jobs: Sequence[Watched], survey: Survey, moments: Sequence[Moment], machine: Machine
) -> tuple[list[Judged], list[str]]:
    """The jobs, most urgent first, and a line for each rule that could not be applied."""
    by_job: dict[object, list[Judged]] = {}
    failures: list[str] = []
    clocks = {gpu.index: _clocks(gpu, moments) for gpu in {job.gpu.index: job.gpu for job in jobs if job.gpu}.values()}
    for job in jobs:
        if survey.is_chosen(job) or not states.is_negligible(job):
            part, failed = states.on_one_gpu(job, machine, clocks[job.gpu.index] if job.gpu else Logs())
            failures += failed
            key = survey.families.root(job.program.pid) if job.program else (job.pid, job.pid or job.gpu)
            by_job.setdefault(key, []).append(part)
    return sorted(map(states.on_all_gpus, by_job.values()), key=states.urgency), list(dict.fromkeys(failures))


def _clocks(gpu: Gpu, moments: Sequence[Moment]) -> Logs:
    readings = [moment.gpus[gpu.index or 0] for moment in moments[1:]]
    return Logs((live_trace_of(gpu, [reading for reading in readings if reading["busy"]]),))
