"""Remedies for GPUs that wait for one another's data."""

from __future__ import annotations

from gpuwhy.advice.remedy import Remedy
from gpuwhy.facts.job import Job
from gpuwhy.report import Edit

_LINKS = "`nvidia-smi topo -m` shows how the GPUs are linked, and NCCL_DEBUG=INFO which links are used."
_NO_SYNC = """\
with contextlib.nullcontext() if is_last_batch else model.no_sync():
    loss = ...  # the forward pass
    loss.backward()"""


def no_sync() -> Remedy:
    """For DistributedDataParallel that exchanges gradients in every backward pass while it accumulates them."""
    return Remedy(
        "Exchange the gradients only in the last backward pass before each optimizer step.",
        edits=(Edit(None, _NO_SYNC),),
        cautions=("The last pass must stay outside no_sync(), or the ranks drift apart.",),
    )


def more_work(job: Job, is_ddp: bool) -> Remedy:
    links = (_LINKS,) if all(gpu.vendor == "nvidia" for gpu in job.gpus) else ()
    if not job.trains:
        return Remedy("Split the model over fewer GPUs, or if it fits on one, run a copy on each.", alternatives=links)
    if not is_ddp:
        action = "Use the fastest links that the GPUs have, and split the model over as few as it needs."
        return Remedy(action, alternatives=("A larger batch helps where weights or gradients are exchanged.", *links))
    return Remedy(
        "Give each GPU more work between exchanges: a larger batch, or several accumulated under `model.no_sync()`.",
        cautions=("That changes training, and may need another learning rate.",),
        alternatives=("DistributedDataParallel's fp16_compress_hook halves gradients that are in float32.", *links),
    )
