"""For a workload that is too large for its GPU: the largest consumer, its fix, and what that would save."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Iterator, Mapping

from gpuwhy import frameworks
from gpuwhy.facts.job import Job
from gpuwhy.facts.memory import Contents, OomSnapshot
from gpuwhy.units import size

FITS = 0.85  # of the room; the rest is for activations
WIDE = 2.5  # bytes for a weight, above which 16 bits save something: some layers always stay in 32
FOUR_BIT = 0.6  # bytes for a weight, with its share of the scales and of the layers that stay as they are
EIGHT_BIT_STATE = 0.25
CHECKPOINTING_SAVES = 0.6  # of the activations, at the least
UNSEEN = 1.5  # for the backward pass and the allocator's gaps, on top of what the forward pass stores

_FOUR_BITS = "in 4 bits (in Transformers, quantization_config=BitsAndBytesConfig(load_in_4bit=True))"
_LORA = "train a small adapter (LoRA) and freeze the rest"


@dataclass(frozen=True)
class Remedy:
    consumer: str
    evidence: str
    advice: str
    data: Mapping[str, Any] = field(default_factory=dict)


def contents_in_words(contents: Contents) -> str:
    parts = {
        "parameters": contents.parameters,
        "gradients": contents.gradients,
        "optimizer state": contents.optimizer,
        "activations": contents.activations,
    }
    return ", ".join(f"{size(count)} {name}" for name, count in parts.items() if count)


def remedy_for(job: Job, oom: OomSnapshot) -> Remedy | None:
    contents = oom.contents
    weights = max(contents.parameters, oom.model_bytes or 0)
    loading = not oom.steps or weights > 1.05 * contents.parameters
    halvable = weights > WIDE * (oom.model_count or 0)
    if weights > FITS * oom.room or (loading and halvable and weights > oom.room / 2):
        return _weights(oom, weights)
    if loading:
        return None
    trains = oom.learning and (job.trains or bool(contents.optimizers))
    built = oom.steps > 1 and contents.optimizer and oom.phase != ""  # else it may still be growing
    state = trains * (contents.optimizer if built else max(contents.optimizer, _state_bytes(contents)))
    fixed = weights + trains * contents.trainable + state
    # Adam and its kin need a copy of the gradients while they step.
    in_optimizer = oom.phase == "" and contents.activations < contents.optimizer + contents.gradients
    if trains and fixed > weights and (fixed > FITS * oom.room or (in_optimizer and fixed > oom.room / 2)):
        return _training_state(oom, weights, state)
    return _activations(job, oom, max(fixed, weights + contents.gradients + contents.optimizer), trains)


def _state_bytes(contents: Contents) -> int:
    """What the optimizer will keep, going by its name."""
    names = " ".join(contents.optimizers)
    tensors = 2 if "Adam" in names or "Optimizer" in names else int("momentum" in names or "RMSprop" in names)
    return int(tensors * contents.trainable * (EIGHT_BIT_STATE if _is_8_bit(contents) else 1))


def _is_8_bit(contents: Contents) -> bool:
    return any("8bit" in name for name in contents.optimizers)


def _weights(oom: OomSnapshot, weights: int) -> Remedy:
    count, room = oom.model_count or weights // 4, oom.room
    evidence = f"The model's {count:,} parameters take {size(weights)}, and the GPU has room for {size(room)}."
    if weights > WIDE * count and 2 * count <= FITS * room:
        saving = weights - 2 * count
        advice = (
            "Load it in 16 bits (model.half() before moving it, or torch_dtype=torch.float16), which saves "
            f"{size(saving)}."
        )
    elif weights > count and FOUR_BIT * count <= FITS * room:
        saving = weights - int(FOUR_BIT * count)
        advice = f"Even 16-bit weights would not fit. Load it {_FOUR_BITS}, which saves about {size(saving)}."
    else:
        advice = f"Nothing will fit this model on this GPU: even in 4 bits it needs {size(FOUR_BIT * count)}."
        return Remedy("weights", evidence, f"{advice} Take a smaller model, or a larger GPU.", {"fits": False})
    advice += f" To fine-tune it, {_LORA}."
    return Remedy("weights", evidence, f"{advice} A smaller batch cannot help.", {"saving_bytes": saving})


def _training_state(oom: OomSnapshot, weights: int, state: int) -> Remedy:
    gradients, room = oom.contents.trainable, oom.room
    evidence = (
        f"Whatever the batch, training needs {size(weights)} of weights, {size(gradients)} of gradients and "
        f"{size(state)} of optimizer state, and the GPU has room for {size(room)}."
    )
    saving = int(state * (1 - EIGHT_BIT_STATE))
    if state and not _is_8_bit(oom.contents) and weights + gradients + state - saving <= FITS * room:
        advice = (
            f"Use a smaller optimizer: 8-bit Adam (bitsandbytes) saves {size(saving)}; Adafactor or plain SGD saves "
            f"nearly {size(state)}."
        )
    elif state and weights + gradients <= FITS * room:
        saving, advice = (
            state,
            f"Use an optimizer with next to no state, Adafactor or plain SGD, which saves {size(state)}.",
        )
    else:
        saving = gradients + state
        advice = f"No optimizer is small enough. Instead, {_LORA}, which saves nearly {size(saving)}."
    consumer = "optimizer state" if saving <= state else "gradients and optimizer state"
    return Remedy(consumer, evidence, f"{advice} A smaller batch cannot help.", {"saving_bytes": saving})


def _activations(job: Job, oom: OomSnapshot, fixed: int, trains: bool) -> Remedy:
    given, stored = oom.input, oom.contents.activations + oom.requested
    # A forward pass that got a third of the way had stored about a third of its activations.
    progress = max(0.02, oom.progress or 0.5) if oom.phase == "forward" and trains else 1.0
    shape = f" of shape {list(given.shape)}" if given and given.shape else ""
    evidence = f"The activations of one batch{shape} take {size(stored)}{' part of the way through' * (progress < 1)}."
    if oom.went_on_with:
        advice = f"The job went on with a batch of {oom.went_on_with:,}. Start with that to spare the failed tries."
        return Remedy("activations", evidence, advice, {"batch_size": oom.went_on_with})
    if not given or 1 in (given.batch, oom.least_failed):
        opening = "The batch is already 1. Instead: " if given else "Lower the batch size. Or: "
        ways = "; ".join(_other_ways(job, oom, stored, trains))
        return Remedy("activations", evidence, f"{opening}{ways}.", {"saving_bytes": stored // 2})
    fitting = given.batch * (oom.room - fixed) / (UNSEEN * stored / progress)
    failed = min(given.batch, oom.least_failed or given.batch)
    batch = max(1, min(failed // 2, 2 ** int(math.log2(max(1.0, fitting)))))
    largest = job.memory.max_batch if trains == job.trains else None
    batch = largest if largest and largest < failed else batch
    saving = int(stored * (1 - batch / given.batch))
    advice = f"{_smaller_batch(job, oom, given.batch, batch, trains)}, which saves {size(saving)} or more."
    if trains:
        framework = frameworks.named(job.framework)
        samples = given.batch * framework.accumulated(job)
        how = framework.accumulation.format(count=math.ceil(samples / batch), samples=samples)
        advice += f" To keep the effective batch, accumulate: {how}."
        advice += "" if batch == largest else " That errs low: a run at that size will report the largest that fits."
    return Remedy("activations", evidence, advice, {"batch_size": batch, "saving_bytes": saving})


def _smaller_batch(job: Job, oom: OomSnapshot, now: int, batch: int, trains: bool) -> str:
    if oom.fed and trains:
        return f"Set {frameworks.named(job.framework).batch_option(job)}={batch}"
    if oom.fed:
        return f"Lower the batch size for evaluation from {now:,} to {batch:,}"
    # With no loader to confirm it, the first dimension may be a sequence's.
    if trains:
        return f"Cut the batch to 1/{math.ceil(now / batch)} of its size ({batch:,}, if it is the first dimension)"
    return f"Give this call its input in {math.ceil(now / batch)} pieces, as with x.split({batch})"


def _other_ways(job: Job, oom: OomSnapshot, stored: int, trains: bool) -> Iterator[str]:
    given, weights, count = oom.input, oom.contents.parameters, oom.model_count
    if trains and not oom.checkpointing:
        how = frameworks.named(job.framework).checkpointing
        yield f"gradient checkpointing ({how}) saves about {size(CHECKPOINTING_SAVES * stored)}"
    if given and given.shape and len(given.shape) == 2 and "int" in (given.dtype or ""):
        yield f"sequences of {given.shape[1] // 2:,} tokens save {size(stored / 2)} or more"
    else:
        yield f"an input of half the size saves {size(stored / 2)} or more"
    if count and weights > max(count, oom.room / 3):
        half = weights > WIDE * count
        saving = weights - count * (2 if half else FOUR_BIT)
        yield f"loading the weights {'in 16 bits' if half else _FOUR_BITS} saves {size(saving)}"
