from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.facts.watched import Watched
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.device.utilization import is_starved
from gpuwhy.rules.rule import Rule

DOC = """\
`gpuwhy watch` saw a running job keep its GPU busy for less than 75% of the time, all through the window. From outside,
a slow loader, other work on the CPU and kernels that are too small all look like this. So does a server that has few
requests, for which it is no fault.

`gpuwhy watch --pid PID` reads the job's stack and names the line, with no restart. `gpuwhy run` measures it exactly."""


def next_step(job: Watched, text: str = "") -> Fix:
    """How to learn more than this report knows."""
    if job.program and not job.attached:
        return Fix(f"{text} To find the line, with no restart:".strip(), (f"gpuwhy watch --pid {job.pid}",))
    return Fix(f"{text} `gpuwhy run` before the job's command measures the cause, and says what to change.".strip())


def check(facts: Facts) -> Finding | None:
    job = facts.watched
    if not job or job.busy is None or not is_starved(job):
        return None
    return Finding(
        RULE.id,
        "warning",
        "measured",
        f"{job.label} leaves its GPU without work {1 - job.busy:.0%} of the time.",
        ("Loading data, other work on the CPU, very small kernels and a server with few requests all look like this.",),
        fix=next_step(job),
    )


RULE = Rule("gpu-starved", "A running job gives its GPU too little to do", DOC, check)
