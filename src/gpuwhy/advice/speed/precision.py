"""Remedies that give a busy GPU less to do. Each is None where it does not apply, and no gain is estimated."""

from __future__ import annotations

from dataclasses import replace

from gpuwhy import frameworks
from gpuwhy.advice.remedy import Remedy
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job
from gpuwhy.knowledge.gpus import GpuSpec, spec_of


def nvidia_gpu(facts: Facts) -> GpuSpec | None:
    job, torch = facts.job, facts.install.torch
    return spec_of(job.gpus[0]) if job and job.gpus and job.models and not (torch and torch.hip) else None


def for_busy_gpu(facts: Facts, job: Job) -> Remedy | None:
    """The first that can be applied, with the others as its alternatives."""
    gpu = nvidia_gpu(facts)
    found = (_single(job), mixed_precision(job, gpu), tf32(job, gpu), cudnn_search(job)) if gpu else ()
    able = [remedy for remedy in found if remedy and not remedy.obstacle]
    others = tuple(" ".join((remedy.action, *remedy.cautions)) for remedy in able[1:])
    return replace(able[0], alternatives=others) if able else None


def _is_full_precision(job: Job) -> bool:
    return job.models[0].dtype == "float32" and not job.settings.get("autocast")


def _single(job: Job) -> Remedy | None:
    action = "Try float32 in place of float64, which most GPUs compute many times faster."
    return Remedy(action) if job.models[0].dtype == "float64" else None


def mixed_precision(job: Job, gpu: GpuSpec) -> Remedy | None:
    if not _is_full_precision(job):
        return None
    how = frameworks.named(job.framework).precision_advice("bfloat16" if gpu.bf16 else "float16")
    return Remedy(
        f"Try mixed precision: {how}.",
        obstacle=None if gpu.bf16 or gpu.fast_fp16 else "this GPU has no fast 16-bit arithmetic",
        cautions=("It changes the numbers slightly.",),
    )


def tf32(job: Job, gpu: GpuSpec) -> Remedy | None:
    if not _is_full_precision(job) or (gpu.bf16 and job.settings.get("tf32") is not False):
        return None
    return Remedy(
        "Try TF32: `torch.backends.cuda.matmul.allow_tf32 = True`.",
        obstacle=None if gpu.bf16 else "this GPU has none",
        cautions=("Products then keep fewer digits.",),
    )


def cudnn_search(job: Job) -> Remedy | None:
    if not job.models[0].convolutional or job.settings.get("benchmark") is not False:
        return None
    return Remedy(
        f"If the input size never changes, try `{frameworks.named(job.framework).cudnn_benchmark}`.",
        obstacle="the job asks for runs that repeat exactly" if job.settings.get("deterministic") else None,
    )


def native_half(job: Job) -> Remedy:
    """For a GPU that only emulates bfloat16."""
    in_weights = "To train, keep the weights in float32, under torch.autocast with a GradScaler."
    training = in_weights if job.models[0].dtype == "bfloat16" else "Training then needs a GradScaler."
    return Remedy(
        "Use float16: set the program's option for the type or precision, or change the line that chooses bfloat16.",
        cautions=(*[training] * job.trains, "If the results become NaN, use float32."),
    )
