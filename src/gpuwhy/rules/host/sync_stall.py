from __future__ import annotations

from gpuwhy import frameworks
from gpuwhy.advice.speed import gains
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Call, Job
from gpuwhy.report import Finding, Fix
from gpuwhy.rules import speed
from gpuwhy.rules.host.busy_host import others_hold_cores
from gpuwhy.rules.host.syncs import LOOPED, call_at, sync_slowdown
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration, number, times

DOC = """\
The host keeps stopping until the GPU has caught up, and the GPU then has nothing queued. Reading a value does this:
`.item()`, `.cpu()`, `.tolist()`, `if tensor:`, printing a tensor, indexing with a mask, and `torch.cuda.synchronize()`.

Keep values on the GPU and read them once, when they are logged. A wait on a GPU that is busy anyway costs nothing,
however slow its line looks in a profiler, and is not reported. Nor is one that costs time only because other programs
hold the cores: that is `cpu-oversubscribed`."""

_READ_LESS = (
    "Keep the value on the GPU (total += loss.detach()), and read it only when you log it, every 50 steps or so."
)
_IN_LOOP = (
    "Do this for the whole tensor at once, and read the result once, after the loop: (predicted == "
    "labels).sum().item() rather than one .item() for each element, and torch.where rather than `if` on a tensor."
)
_HIDDEN = (
    "An operation whose result's size depends on the data must wait: x[mask], nonzero, unique, masked_select. Use "
    "one of a fixed size, such as torch.where(mask, x, 0) or x * mask."
)
_SCALER = (
    "GradScaler reads in every step whether the gradients overflowed. With torch's Adam or AdamW made with fused=True "
    "(torch 2.0 or newer) it need not. That option gains little while another line of the step also reads a value."
)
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
        f"The job keeps stopping to wait for the GPU, which then runs dry. Up to {times(slowdown.gain)} faster "
        "without that.",
        (
            f"{top.location or 'A library'} {_does(call)}.",
            f"The waits take {duration(slowdown.seconds)} of a {duration(slowdown.timing.step)} step.",
            "Other programs hold the cores meanwhile, so on an idle machine the gain may be less." if crowded else None,
        ),
        top.location,
        (frameworks.named(slowdown.job.framework).avoid_wait(slowdown.job, call) if call else None)
        or Fix(_advice(call, slowdown.job)),
        sure=bool(call and call.count) and not crowded,
        syncs_per_step=round(gains.reads_per_step(slowdown.job), 1),
    )


def _does(call: Call | None) -> str:
    if not call or not call.count:
        return "waits for the GPU"
    often = "in every step" if 0.95 < call.count < 1.05 else f"{number(call.count)} times a step"
    inside = f", inside {call.inside}" if call.inside and call.name != "synchronize" else ""
    return f"{_NAMES.get(call.name, f'calls {call.name}()')} {often}{inside}"


def _advice(call: Call | None, job: Job) -> str:
    if call and call.name == "synchronize" and any(one.kind == "download" and not one.blocking for one in job.calls):
        return "Keep the synchronize(), which guards a non-blocking copy to the host, but make that copy less often."
    if call and call.name == "synchronize":
        return "Remove the synchronize(), unless it waits for another stream. On one stream, torch orders its own work."
    if call and call.kind == "upload":
        return "Let the copy queue up too: .to(device, non_blocking=True), from a loader with pin_memory=True."
    if call and call.inside and "grad_scaler" in call.inside:
        return f"{_SCALER} {frameworks.named(job.framework).fused_caveat}".rstrip()
    if call and call.inside:
        return "A library makes this read itself. It costs less when each call has more to do, as with a larger batch."
    if call and (call.count is None or call.name == "nonzero"):
        return _HIDDEN
    if call and call.count and call.count >= LOOPED:
        return _IN_LOOP
    if call and call.name == "__bool__":
        return "Make this test less often, such as every 50 steps."
    return (
        _READ_LESS if job.trains else "Collect the results on the GPU and bring them back once, or use a larger batch."
    )


RULE = Rule("sync-stall", "The job keeps stopping to wait for the GPU", DOC, check, speed.OUTRANKS)
