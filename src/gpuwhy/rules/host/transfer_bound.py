from __future__ import annotations

from gpuwhy.advice.speed import gains
from gpuwhy.advice.speed.transfers import for_copies
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Call
from gpuwhy.report import Finding
from gpuwhy.rules import speed
from gpuwhy.rules.rule import Rule
from gpuwhy.units import number, size

DOC = """\
No kernel runs while data is copied between RAM and GPU memory, and the copies are large, from pageable memory, or very
many. Keep what never changes on the GPU, send images as uint8, and bring back only what is needed. `pin_memory=True`
makes the remaining uploads faster."""


def check(facts: Facts) -> Finding | None:
    job = facts.job
    costs = job.costs_of("copying") if job else ()
    # The rest of these lines' time is spent waiting for kernels, which would still have to run.
    slowdown = gains.slowdown_of(job, costs, sum(cost.idle for cost in costs))
    if not job or not slowdown or not slowdown.timing.busy:
        return None
    slowdown = gains.Slowdown(
        job, slowdown.timing, costs, slowdown.seconds, slowdown.seconds, gains.gain(job, slowdown.seconds)
    )
    if not slowdown.matters:
        return None
    there = [call for call in job.calls if call.location == slowdown.top.location and call.kind != "wait"]
    call = max(there, key=lambda call: (call.copy_seconds, call.count or 0), default=None)
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        speed.bottleneck("Copying to or from the GPU", slowdown),
        (_in_words(call) if call else None,),
        slowdown.top.location,
        for_copies(job, call),
        key_evidence=1,
        sure=call is not None,
    )


def _in_words(call: Call) -> str:
    pieces = f" in {number(call.count)} pieces" if call.count and call.count > 1.5 else ""
    who = call.location or "The job"
    if call.kind == "download":
        return f"{who} brings back {size(call.size)} a step{pieces}."
    return f"{who} sends {size(call.size)} a step{pieces}, from {'pinned' if call.pinned else 'pageable'} memory."


RULE = Rule("transfer-bound", "The GPU waits for copies", DOC, check, speed.OUTRANKS)
