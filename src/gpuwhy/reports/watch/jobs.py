"""Puts each watched job before the rules, and keeps one verdict for it however many GPUs it is on."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, Sequence

from gpuwhy.analyse.gpu_readings import trace_of
from gpuwhy.analyse.live.survey import Survey
from gpuwhy.collect.window import Moment
from gpuwhy.facts import Facts
from gpuwhy.facts.logs import Logs
from gpuwhy.facts.machine import Machine
from gpuwhy.facts.watched import Watched
from gpuwhy.report import Finding
from gpuwhy.reports.watch import wording
from gpuwhy.reports.watch.wording import STATES, State
from gpuwhy.rules import judge, watched
from gpuwhy.rules.device.course import MIN_SECONDS

NOTICED_SHARE = 0.1  # of a GPU: a program that only draws, and takes less, gets no sentence
_SYMPTOM = "gpu-starved"


class Judged(NamedTuple):
    seen: Watched  # on the GPU that the verdict is about
    state: State
    findings: tuple[Finding, ...]
    everywhere: tuple[Watched, ...] = ()
    sentence: str = ""


def judged(
    jobs: Sequence[Watched], survey: Survey, moments: Sequence[Moment], machine: Machine
) -> tuple[list[Judged], list[str]]:
    """The jobs, most pressing first, and a line for each rule that could not be applied."""
    by_job: dict[object, list[Judged]] = {}
    failures: list[str] = []
    for job in jobs:
        if job.desktop and (job.busy or 0) < NOTICED_SHARE and not survey.is_chosen(job):
            continue
        found, failed = judge(Facts(machine, logs=_logs(job, moments), watched=job), watched.RULES)
        failures += failed
        key = survey.families.root(job.program.pid) if job.program else (job.pid, job.pid or job.gpu)
        findings = _about(job, found)
        by_job.setdefault(key, []).append(Judged(job, wording.state_of(job, findings), findings))
    return sorted(map(_as_one, by_job.values()), key=_urgency), list(dict.fromkeys(failures))


def _logs(job: Watched, moments: Sequence[Moment]) -> Logs:
    """A GPU's clocks concern only the jobs that work on it."""
    if job.gpu is None or job.desktop or job.busy == 0 or job.seconds < MIN_SECONDS:
        return Logs()
    readings = [moment.gpus[job.gpu.index or 0] for moment in moments[1:]]
    return Logs((trace_of(job.gpu, [reading for reading in readings if reading["busy"]]),))


def _about(job: Watched, findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """A line that is to blame leaves nothing for the bare symptom to add."""
    explained = any(finding.id in wording.CAUSES for finding in findings)
    kept = [finding for finding in findings if not (explained and finding.id == _SYMPTOM)]
    where = {"gpu": job.gpu.index} if job.gpu else {}
    return tuple(replace(finding, data={"pid": job.pid, **finding.data, "job": job.pid, **where}) for finding in kept)


def _as_one(parts: list[Judged]) -> Judged:
    """Ranks often leave an unused context on the first GPU, which says nothing about the job."""
    working = [part for part in parts if part.state != "idle"] or parts
    primary = min(working, key=lambda part: (_urgency(part)[:2], part.seen.profile is None, part.seen.busy or 0))
    findings = {finding.id: finding for part in (*working, primary) for finding in part.findings}
    ordered = sorted(findings.values(), key=lambda finding: finding not in primary.findings)
    sentence = wording.sentence(primary.seen, primary.state, ordered, len(parts))
    return Judged(primary.seen, primary.state, tuple(ordered), tuple(part.seen for part in parts), sentence)


def _urgency(job: Judged) -> tuple[bool, int, bool, int]:
    """What is on the GPUs comes before what is not."""
    warned = any(finding.is_problem for finding in job.findings)
    order = STATES.index(job.state) if warned else int(job.state != "busy")
    return not warned, order, job.seen.gpu is None, job.seen.pid or 0
