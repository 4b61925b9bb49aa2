from __future__ import annotations

from gpuwhy import frameworks
from gpuwhy.advice.speed import gains
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Cost, Job
from gpuwhy.prose import uncapitalised
from gpuwhy.report import Finding, Fix
from gpuwhy.rules import by_time, speed
from gpuwhy.rules.host.syncs import sync_slowdown
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration, size, times

DOC = """\
The GPU finishes each operation before Python has launched the next. The model or the batch is too small for this GPU,
or a Python loop launches many tiny operations.

Give each operation more to do: a larger batch, or one tensor operation in place of a loop. A larger batch changes
training, and may need another learning rate, unless it replaces accumulated ones. More loader workers and a faster GPU
do nothing here."""

MIN_GAIN = 1.15  # the GPU utilization of short kernels is the least certain of the measurements
ONE_LINE = 0.35  # of the launching time
FORWARD = 0.1  # the least share of it that the forward lines must have together
COMPILE_NEEDS = (7, 0)
ROOM = 0.5  # of the GPU; later batches may be longer than those that were seen

_LOOP = "If this line is in a Python loop, replace the loop with one operation on the whole tensor."
_GENERATE = (
    "generate() runs the whole model for each token, so give it many prompts at once, as far as memory allows: "
    'tokenizer(prompts, padding=True, return_tensors="pt"). A decoder-only model\'s tokenizer needs a pad token and '
    'padding_side="left" for that.'
)


def check(facts: Facts) -> Finding | None:
    job = facts.job
    if job and job.period:
        return by_time.launch_bound(facts)
    if not job or not job.timing or job.timing.busy is None or gains.is_debugging(job):
        return None
    waits = sync_slowdown(job)
    costs = [cost for cost in job.costs_of("launching") if not waits or cost not in waits.costs]
    running = 1 - job.timing.queued / job.timing.step  # a wait for a core has another cause
    slowdown = gains.slowdown_of(job, costs, running * sum(cost.seconds for cost in costs))
    # Launching that is shorter than the GPU's own work is exposed only by some other stall.
    if (
        not slowdown
        or not slowdown.matters
        or slowdown.gain < MIN_GAIN
        or slowdown.seconds < MIN_GAIN * slowdown.timing.gpu
    ):
        return None
    own = _forward_lines(slowdown.costs)
    top = own[0] if own else slowdown.top
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        f"The GPU finishes its work faster than Python can launch it. Up to {times(slowdown.gain)} faster.",
        (
            f"Launching takes {duration(slowdown.seconds)} of a {duration(slowdown.timing.step)} step; the GPU needs "
            f"{duration(slowdown.timing.gpu)} for the work.",
        ),
        speed.place_of(job, top),
        _fix(facts, job, loop=not top.inside and top.seconds > ONE_LINE * sum(cost.seconds for cost in own)),
    )


def _forward_lines(costs: tuple[Cost, ...]) -> list[Cost]:
    """These can be changed. Where one line runs the whole training, the few samples beside it say nothing."""
    lines = [cost for cost in costs if cost.location and cost.phase != "backward" and not _is_optimizer(cost.inside)]
    return lines if sum(cost.seconds for cost in lines) >= FORWARD * sum(cost.seconds for cost in costs) else []


def _is_optimizer(function: str | None) -> bool:
    return "optim" in (function or "")


def _fix(facts: Facts, job: Job, loop: bool) -> Fix:
    if job.generates and not job.note("pipeline"):
        return Fix(_GENERATE)
    merged = _merged_batches(job)
    text = merged.text if merged else _larger_batch(job)
    if loop:
        text = f"{_LOOP} Otherwise: {uncapitalised(text)}"
    more = filter(None, (_without_checkpointing(job), _compiled(facts, job)))
    return Fix(" ".join([text, *more]), edits=merged.edits if merged else ())


def _larger_batch(job: Job) -> str:
    now = _batch_now(job)
    option = frameworks.named(job.framework).batch_option(job) + (f", now {now}" if now else "")
    changes = " That changes training, and may need another learning rate." if job.trains else ""
    if job.memory.input and job.memory.input.uneven:
        order = "put inputs of like length together" if job.trains else "sort the inputs by length"
        return (
            f"Raise the batch size ({option}) a little at a time, and {order}: their lengths differ, and padding to "
            f"the longest can make a large batch slower.{changes}"
        )
    return f"Raise the batch size ({option}) as far as memory allows: a step will take little longer.{changes}"


def _batch_now(job: Job) -> int | None:
    """That of training, where validation has another."""
    loaders = [loader for loader in job.loaders if loader.batches and loader.trains == job.trains]
    if not loaders:
        return None
    given = job.memory.input
    return max(loaders, key=lambda loader: loader.batches).batch_size or (given.batch if given else None)


def _merged_batches(job: Job) -> Fix | None:
    """Batches that are accumulated anyway can go through the model together, if they fit with room to spare."""
    framework, given = frameworks.named(job.framework), job.memory.input
    accumulated = framework.accumulated(job)
    if not given or not given.batch or not job.memory.max_batch or any(model.replicas for model in job.models):
        return None
    room = ROOM * job.memory.max_batch / given.batch
    factor = max((n for n in range(2, accumulated + 1) if accumulated % n == 0 and n <= room), default=None)
    if factor is None:
        return None
    batch, left = given.batch * factor, accumulated // factor
    edit = framework.merge_batches(job, batch, left)
    rest = f"accumulate {left}" if left > 1 else "stop accumulating"
    text = (
        f"Each update adds up {accumulated} batches of {given.batch}, though a batch of {batch} would fit. Use that, "
        f"and {rest}: each update holds the same samples as before."
    )
    return Fix(text, edits=(edit,) if edit else ())


def _without_checkpointing(job: Job) -> str | None:
    held = job.memory.contents
    if not job.trains or not held or held.used > ROOM * held.total or not any(m.checkpointed for m in job.models):
        return None
    return (
        f"Gradient checkpointing launches each layer's forward pass twice to save memory, of which {size(held.used)} "
        f"of {size(held.total)} is in use: see whether the job fits without it."
    )


def _compiled(facts: Facts, job: Job) -> str | None:
    torch, how = facts.install.torch, frameworks.named(job.framework).compiling(job)
    recent = bool(torch and torch.version and not torch.version.startswith("1."))
    able = all((gpu.capability or (0, 0)) >= COMPILE_NEEDS for gpu in job.gpus)
    if how and recent and able and facts.machine.system == "linux" and not job.settings.get("compiled"):
        return f"For a long run, {how} launches fewer kernels."
    return None


RULE = Rule("launch-bound", "The GPU finishes its work faster than Python can launch it", DOC, check, speed.OUTRANKS)
