from __future__ import annotations

from typing import Iterator

from gpuwhy import frameworks
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job
from gpuwhy.knowledge.gpus import spec_of
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import Rule

DOC = """\
The GPU is busy nearly all the time, so the job runs at this GPU's pace. More loader workers, or removing `.item()`,
would change little.

What remains is to give the GPU less to do: mixed precision or TF32 where it has the hardware, and cuDNN's search for
convolutions. The first two change the numbers slightly. These are pointers for this GPU, and were not measured."""

BUSY = 0.75  # the GPU utilization from which a job counts as keeping its GPU busy, for every command
TF32_FROM = (8, 0)

_WITH_RANKS = (
    "That includes exchanging data with the other ranks and waiting for them, which was not told from computing."
)


def check(facts: Facts) -> Finding | None:
    job = facts.job
    busy = job.busy if job else None
    if not job or job.crash or busy is None or busy < BUSY:
        return None
    ideas = list(_ideas(facts, job))
    text = f"What could raise it on this GPU (not measured): {'; '.join(ideas)}." if ideas else ""
    ceiling = f" Removing every wait would gain {1 / busy - 1:.0%} at most." if busy < 0.97 else ""
    fix = Fix(text) if text else None
    if facts.group and facts.group.joined:
        return Finding(RULE.id, "info", "likely", f"The GPU is kept busy.{ceiling}", (_WITH_RANKS,), fix=fix)
    return Finding(RULE.id, "info", "measured", f"This is the GPU's own pace.{ceiling}", fix=fix)


def _ideas(facts: Facts, job: Job) -> Iterator[str]:
    gpu = spec_of(job.gpus[0]) if job.gpus else None
    if not gpu or not job.models or (facts.install.torch and facts.install.torch.hip):
        return
    model, framework = job.models[0], frameworks.named(job.framework)
    if model.dtype == "float32" and not job.settings.get("autocast"):
        if gpu.bf16 or gpu.fast_fp16:
            dtype = "bfloat16" if gpu.bf16 else "float16"
            yield f"mixed precision, which changes the numbers slightly: {framework.precision_advice(dtype)}"
        if gpu.capability >= TF32_FROM and job.settings.get("tf32") is False:
            yield "TF32, which does so less: torch.backends.cuda.matmul.allow_tf32 = True"
    if model.dtype == "float64":
        yield "float32 in place of float64, which most GPUs compute many times faster"
    if model.convolutional and job.settings.get("benchmark") is False:
        yield f"if the input size never changes, {framework.cudnn_benchmark}"


RULE = Rule("gpu-bound", "The job runs at the GPU's own pace", DOC, check)
