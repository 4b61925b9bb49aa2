from __future__ import annotations

from gpuwhy.advice.speed import gains
from gpuwhy.advice.speed.cores import others_hold_cores
from gpuwhy.advice.speed.transfers import for_sync
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Call
from gpuwhy.report import Finding
from gpuwhy.rules import speed
from gpuwhy.rules.host.syncs import call_at, sync_slowdown
from gpuwhy.rules.rule import Rule
from gpuwhy.units import number

DOC = """\
The CPU keeps synchronizing with the GPU, which then has nothing queued. Reading a value does this: `.item()`, `.cpu()`,
`.tolist()`, `if tensor:`, printing a tensor, indexing with a mask, and `torch.cuda.synchronize()`.

Keep values on the GPU, and read them when they are logged. A synchronization on a GPU that is busy anyway costs
nothing, however slow its line looks in a profiler, and is not reported."""

_NAMES = {
    "__bool__": "tests a tensor's truth",
    "__float__": "turns a tensor into a number",
    "__int__": "turns a tensor into a number",
    "__index__": "uses a tensor as an index",
}


def check(facts: Facts) -> Finding | None:
    slowdown = sync_slowdown(facts.job) if facts.job else None
    if not slowdown:
        return None
    top = slowdown.top
    call = call_at(slowdown.job, top.location)
    crowded = others_hold_cores(slowdown.job)
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        "The job keeps synchronizing with the GPU, which then runs out of work.",
        (
            f"{top.location or ('It' if slowdown.job.profiled else 'A library')} {_does(call)}.",
            "Other programs hold the cores meanwhile, so on an idle machine the gain may be less." if crowded else None,
            f"The waits take {slowdown.in_figures}.",
        ),
        top.location,
        for_sync(slowdown.job, call),
        key_evidence=1 + crowded,
        sure=bool(call and call.count) and not crowded,
        syncs_per_step=round(gains.reads_per_step(slowdown.job), 1),
    )


def _does(call: Call | None) -> str:
    if not call or not call.count:
        return "waits for the GPU"
    often = "in every step" if 0.95 < call.count < 1.05 else f"{number(call.count)} times a step"
    inside = f", inside {call.inside}" if call.inside and call.name != "synchronize" else ""
    return f"{_NAMES.get(call.name, f'calls {call.name}()')} {often}{inside}"


RULE = Rule("sync-stall", "The job keeps stopping to wait for the GPU", DOC, check, speed.OUTRANKS)
