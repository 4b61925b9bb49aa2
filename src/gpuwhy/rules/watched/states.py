"""One verdict for each watched job, however many GPUs it is on."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, NamedTuple, Sequence, get_args

from gpuwhy.facts import Facts
from gpuwhy.facts.logs import Logs
from gpuwhy.facts.machine import Machine
from gpuwhy.facts.watched import Watched
from gpuwhy.report import Finding
from gpuwhy.rules import judge
from gpuwhy.rules.device.utilization import MIN_SECONDS, pattern_of
from gpuwhy.rules.watched import RULES
from gpuwhy.rules.watched.lines import CHECKS as CAUSES

NOTICED_SHARE = 0.1  # of a GPU: a program that only draws, and takes less, is not judged

# The most urgent comes first. "light" is a load that is low and no fault: a game, a desktop, an encoder.
State = Literal["throttled", "starved", "sharing", "idle", "off-gpu", "busy", "light", "uneven", "unknown"]
STATES: tuple[State, ...] = get_args(State)
_INCONCLUSIVE = ("off-gpu", "uneven", "unknown")
_BY_FINDING: dict[str, State] = {
    "gpu-throttled": "throttled",
    **dict.fromkeys((*CAUSES, "gpu-starved"), "starved"),
    "gpu-shared": "sharing",
    "idle-holds-memory": "idle",
}
_BY_PATTERN: dict[str, State] = {"busy": "busy", "bursts": "light", "low": "light", "uneven": "uneven", "idle": "idle"}


class Judged(NamedTuple):
    seen: Watched  # on the GPU that the verdict is about
    state: State
    findings: tuple[Finding, ...]
    everywhere: tuple[Watched, ...] = ()  # on each of its GPUs


def is_negligible(job: Watched) -> bool:
    return job.desktop and (job.busy or 0) < NOTICED_SHARE


def is_too_early(job: Watched) -> bool:
    return job.seconds < MIN_SECONDS or (job.gpu is not None and pattern_of(job) == "early")


def on_one_gpu(job: Watched, machine: Machine, clocks: Logs) -> tuple[Judged, tuple[str, ...]]:
    """The verdict, and a line for each rule that could not be applied. Clocks concern only jobs that use the GPU."""
    works = not job.desktop and job.busy != 0 and job.seconds >= MIN_SECONDS
    found, failures = judge(Facts(machine, logs=clocks if works else Logs(), watched=job), RULES)
    explained = any(finding.id in CAUSES for finding in found)  # the bare symptom then adds nothing
    whose = {"job": job.pid, **({"gpu": job.gpu.index} if job.gpu else {})}
    findings = tuple(
        replace(finding, data={"pid": job.pid, **finding.data, **whose})
        for finding in found
        if not (explained and finding.id == "gpu-starved")
    )
    return Judged(job, _state(job, findings), findings), failures


def _state(job: Watched, findings: Sequence[Finding]) -> State:
    if job.gpu is None:
        starting = job.program and job.program.torch and not findings and job.effort and job.effort.working
        return "unknown" if job.doubtful or starting or job.seconds < MIN_SECONDS else "off-gpu"
    found = [_BY_FINDING[finding.id] for finding in findings if finding.id in _BY_FINDING]
    return min(found, key=STATES.index) if found else _BY_PATTERN.get(pattern_of(job), "unknown")


def on_all_gpus(parts: Sequence[Judged]) -> Judged:
    """Ranks often leave an unused context on the first GPU, which says nothing about the job."""
    working = [part for part in parts if part.state != "idle"] or parts
    main = min(working, key=lambda part: (urgency(part)[:2], part.seen.profile is None, part.seen.busy or 0))
    findings = {finding.id: finding for part in (*working, main) for finding in part.findings}
    ordered = sorted(findings.values(), key=lambda finding: finding not in main.findings)
    return Judged(main.seen, main.state, tuple(ordered), tuple(part.seen for part in parts))


def urgency(job: Judged) -> tuple[bool, int, bool, int]:
    """A key for sorting. What is on the GPUs comes before what is not."""
    warned = any(finding.is_problem for finding in job.findings)
    order = STATES.index(job.state) if warned else int(job.state != "busy")
    return not warned, order, job.seen.gpu is None, job.seen.pid or 0


def is_conclusive(jobs: Sequence[Judged], measured: bool, seconds: float) -> bool:
    """Whether no findings mean health. With no jobs, every GPU's utilization must have been `measured`."""
    return any(job.state not in _INCONCLUSIVE for job in jobs) if jobs else measured and seconds >= MIN_SECONDS
