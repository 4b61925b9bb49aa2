from __future__ import annotations

from dataclasses import replace

from gpuwhy.advice.speed import gains
from gpuwhy.facts import Facts
from gpuwhy.facts.watched import Watched
from gpuwhy.report import Finding, Fix
from gpuwhy.rules import speed
from gpuwhy.rules.device.utilization import pattern_of
from gpuwhy.rules.info.gpu_bound import BUSY
from gpuwhy.rules.rule import Rule
from gpuwhy.units import times

DOC = """\
Another process computes on the same GPU, so utilization is high but only part of it is this job's. It counts from
15% of the GPU's time, or 30% for the desktop and games. Use another GPU, or let one job end first."""

MIN_SHARE, MIN_DESKTOP_SHARE = 0.15, 0.3  # of the GPU's time
_ESTIMATE = "This driver gives no figure for each process, so both that and the job's own share are estimates."
_APART = "Give each job a GPU of its own, or let one end first."
_CLOSE = Fix("If it is a game, a video or another moving window, close or minimise it.", alternatives=(_APART,))


def check(facts: Facts) -> Finding | None:
    if facts.watched:
        return _from_outside(facts.watched)
    timing = facts.job and facts.job.timing
    other = timing and timing.other_processes
    if not timing or not other or other.share < _least(other.desktop) or timing.busy is None:
        return None
    # A job that leaves the GPU idle anyway loses only the time in which it is queued behind the other.
    queued = min(other.share, max(0.0, other.pending - timing.busy))
    gain = 1 / max(0.05, 1 - queued)
    if gain < gains.MIN_GAIN:
        return None
    who = f"Process {other.pid}" if other.pid else "Other work"
    return Finding(
        RULE.id,
        "warning",
        "likely" if other.own is None else "measured",
        f"The job shares its GPU with other work. Up to {times(gain)} faster alone.",
        (f"{who} keeps the GPU busy {other.share:.0%} of the time.", *([_ESTIMATE] if other.own is None else [])),
        fix=replace(_CLOSE if other.desktop else Fix(f"See whose it is. {_APART}"), commands=("gpuwhy watch",)),
        data={"speedup": round(gain, 2), **({"pid": other.pid} if other.pid else {})},
    )


def _least(desktop: bool) -> float:
    return MIN_DESKTOP_SHARE if desktop else MIN_SHARE


def _from_outside(job: Watched) -> Finding | None:
    """Jobs hold each other up only on a GPU that is nearly full."""
    if job.desktop or not job.rivals or (job.gpu_busy or 0) < BUSY or pattern_of(job) in ("early", "idle"):
        return None
    rival, shares = job.rivals[0], [rival.share for rival in job.rivals if rival.share is not None]
    desktop = rival.desktop and sum(other.share or 0 for other in job.rivals if not other.desktop) < MIN_SHARE
    if shares and sum(shares) < _least(desktop):
        return None
    who = f"{rival.name} (pid {rival.pid})" if rival.name else f"process {rival.pid}"
    more = f" and {len(job.rivals) - 1} more" if len(job.rivals) > 1 else ""
    evidence = [
        f"It has the GPU {job.busy:.0%} of the time, and other work has it {min(1.0, sum(shares)):.0%}."
        if shares
        else f"GPU utilization is {job.gpu_busy:.0%}, and both are awake. The driver does not give each one's share."
    ]
    unseen = job.program is None and rival.name is None
    if unseen:
        evidence.append("Neither can be seen from here, so they may be two processes of one job.")
    return Finding(
        RULE.id,
        "warning",
        "measured" if shares and not unseen else "likely",
        f"{job.label} shares its GPU with {who}{more}.",
        tuple(evidence),
        fix=_CLOSE if desktop else Fix(_APART),
        data={"pid": rival.pid},
        key_evidence=len(evidence),
    )


RULE = Rule("gpu-shared", "Another process computes on the same GPU", DOC, check, speed.OUTRANKS)
