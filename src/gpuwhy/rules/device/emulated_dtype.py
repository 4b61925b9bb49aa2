from __future__ import annotations

from gpuwhy.advice.speed.precision import native_half
from gpuwhy.facts import Facts
from gpuwhy.knowledge.gpus import spec_of
from gpuwhy.report import Finding
from gpuwhy.rules import speed
from gpuwhy.rules.info.gpu_bound import BUSY
from gpuwhy.rules.rule import Rule

DOC = """\
The job keeps the GPU busy in bfloat16, for which GPUs before Ampere, such as the T4, the V100 and the RTX 20 series,
have no hardware. `torch.cuda.is_bf16_supported()` says True there all the same, so many programs choose it by
themselves. These GPUs do have tensor cores for float16. The gain is not measured.

float16 has a smaller range. Training needs a `GradScaler`, and a model that overflows in it needs float32."""


def check(facts: Facts) -> Finding | None:
    job, torch = facts.job, facts.install.torch
    if not job or not job.models or not job.gpus or (job.busy or 0) < BUSY or (torch and torch.hip):
        return None
    gpu, model, mixed = spec_of(job.gpus[0]), job.models[0], job.settings.get("autocast_dtype")
    if not gpu or gpu.bf16 or not gpu.fast_fp16 or (mixed or model.dtype) != "bfloat16":
        return None
    return Finding(
        RULE.id,
        "warning",
        "likely",
        f"The {job.gpus[0].name} has no bfloat16 hardware, so it emulates it.",
        ("The model runs under autocast to bfloat16." if mixed else "The model's weights are in bfloat16.",),
        model.called_at,
        native_half(job).as_fix(facts),
    )


RULE = Rule("emulated-dtype", "The GPU only emulates bfloat16", DOC, check, speed.OUTRANKS)
