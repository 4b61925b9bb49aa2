from __future__ import annotations

from gpuwhy import frameworks
from gpuwhy.advice.speed import gains
from gpuwhy.facts import Facts
from gpuwhy.facts.job import MANY_COPIES, Call, Job
from gpuwhy.report import Finding, Fix
from gpuwhy.rules import speed
from gpuwhy.rules.rule import Rule
from gpuwhy.units import number, size, times

DOC = """\
No kernel runs while data is copied between the computer's memory and the GPU's, and the copies take a real share of
each step. They are large, come from ordinary (pageable) memory, or are very many.

Copy less: keep what does not change on the GPU, send images as uint8 and convert them there, and bring back only what
is needed. Pinned memory makes the remaining uploads faster."""

_LESS = (
    "Send less: move what does not change to the GPU once, before the loop, and send images as uint8, converting "
    "them to float there."
)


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
        f"The GPU waits for copies to or from it. Up to {times(slowdown.gain)} faster without them.",
        (f"Copying takes {slowdown.seconds / slowdown.timing.step:.0%} of a step.", _in_words(call) if call else None),
        slowdown.top.location,
        _fix(job, call),
        sure=call is not None,
    )


def _in_words(call: Call) -> str:
    pieces = f" in {number(call.count)} pieces" if call.count and call.count > 1.5 else ""
    if call.kind == "download":
        return f"{call.location} brings back {size(call.size)} a step{pieces}."
    return (
        f"{call.location} sends {size(call.size)} a step{pieces}, from {'pinned' if call.pinned else 'pageable'} "
        "memory."
    )


def _fix(job: Job, call: Call | None) -> Fix:
    if call and call.kind == "download":
        return Fix("Reduce the result on the GPU first (a sum, an argmax, a slice), or bring it back less often.")
    if call and call.in_loader:
        return Fix("Keep the dataset on the CPU, and move each whole batch in the loop.")
    if call and call.count and call.count >= MANY_COPIES:
        return Fix(
            "Stack the pieces on the CPU and send them in one copy. Move what does not change once, before the loop."
        )
    loader = next((loader for loader in job.loaders if loader.batches and not loader.pinned), None)
    if not call or call.pinned:
        return Fix(_LESS)
    edit = loader and frameworks.named(loader.builder).set_loader(job, loader, {"pin_memory": True})
    how = "with .to(device, non_blocking=True)" if edit else "from one buffer, made once with .pin_memory()"
    return Fix(f"{_LESS} What remains goes faster from pinned memory, {how}.", edits=(edit,) if edit else ())


RULE = Rule("transfer-bound", "The GPU waits for copies", DOC, check, speed.OUTRANKS)
