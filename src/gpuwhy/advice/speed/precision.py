"""Remedies that give a busy GPU less to do, by computing with fewer digits. A None does not apply."""

from __future__ import annotations

from dataclasses import replace

from gpuwhy import frameworks, shell
from gpuwhy.advice.own_code import installed_package, is_pasteable
from gpuwhy.advice.remedy import Remedy, Setting
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job
from gpuwhy.facts.kernels import PRODUCTS
from gpuwhy.facts.origins import Origin
from gpuwhy.frameworks import injection
from gpuwhy.frameworks.framework import version_of
from gpuwhy.knowledge import numbers
from gpuwhy.knowledge.gpus import GpuSpec, spec_of
from gpuwhy.report import Edit

DTYPE_SINCE = (4, 56)  # of Transformers, where it was torch_dtype before

_DIGITS = "It changes the numbers slightly."
_OVERFLOW = "If the results become NaN, use float32."
_BCE = "First use binary_cross_entropy_with_logits, without the sigmoid: autocast refuses binary_cross_entropy."
_CLIPPING = "Call scaler.unscale_(optimizer) before any clipping of gradients."


def nvidia_gpu(facts: Facts) -> GpuSpec | None:
    job, torch = facts.job, facts.install.torch
    return spec_of(job.gpus[0]) if job and job.gpus and not (torch and torch.hip) else None


def for_busy_gpu(facts: Facts, job: Job) -> Remedy | None:
    """The first that can be applied, with the others as its alternatives. Products that were seen have a rule."""
    gpu = nvidia_gpu(facts)
    if not gpu or not job.models:
        return None
    seen = any(work and work.of(*PRODUCTS) for work in (job.work, job.computing.layers))
    found = [] if seen else [_single(job), mixed_precision(job, gpu), tf32(job, gpu)]
    found.append(cudnn_search(job))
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
        cautions=(*[_BCE] * job.computing.uses_bce, _DIGITS),
    )


def tf32(job: Job, gpu: GpuSpec) -> Remedy | None:
    if not _is_full_precision(job) or (gpu.bf16 and job.settings.get("tf32") is not False):
        return None
    return Remedy(
        "Try TF32: `torch.backends.cuda.matmul.allow_tf32 = True`.",
        obstacle=None if gpu.bf16 else "this GPU has none",
        cautions=("Matmuls then keep fewer digits.",),
    )


def cudnn_search(job: Job) -> Remedy | None:
    if not job.models[0].convolutional or job.settings.get("benchmark") is not False:
        return None
    return Remedy(
        f"If the input size never changes, try `{frameworks.named(job.framework).cudnn_benchmark}`.",
        obstacle="the job asks for runs that repeat exactly" if job.settings.get("deterministic") else None,
    )


def native_half(facts: Facts, job: Job, gain: float | None) -> Remedy:
    """For a GPU that only emulates bfloat16."""
    if job.trains and job.models and job.models[0].dtype == "bfloat16":
        action = "Keep the weights that train in float32, under torch.autocast to float16, with a GradScaler."
        return Remedy(action, cautions=("That takes more memory.", _OVERFLOW), gain=gain)
    if _is_offered(facts, job, "float16") or (job.trains and _is_managed(job)):
        return replace(in_16_bits(facts, job, "float16"), action="Use float16.", gain=gain)
    scales = job.trains and not job.computing.has_scaler
    return Remedy(
        f"Use float16 where the program chooses bfloat16{', with a GradScaler' * job.trains}.",
        (Setting("precision", "float16", _literal(job)),),
        edits=_scaling(facts) * scales,
        cautions=(*[_CLIPPING] * scales, _OVERFLOW),
        gain=gain,
    )


def _literal(job: Job) -> Origin | None:
    origin = job.origins.get("precision")
    return origin if origin and origin.kind == "literal" else None


def _is_managed(job: Job) -> bool:
    """Whether a framework applies the precision, and scales the loss for float16."""
    return bool(job.framework and (job.framework != "Transformers" or job.note("arguments")))


def _is_offered(facts: Facts, job: Job, dtype: str) -> bool:
    """Whether the program has an option for this type, and would train safely with it."""
    safe = dtype != "float16" or not job.trains or _is_managed(job) or job.computing.has_scaler
    return safe and is_pasteable(facts, Setting("precision", dtype, job.origins.get("precision")))


def _scaling(facts: Facts) -> tuple[Edit, ...]:
    torch = facts.install.torch
    newer = torch and torch.version and numbers(torch.version)[:2] >= (2, 3)
    made = f"scaler = torch.{'amp' if newer else 'cuda.amp'}.GradScaler()  # once, before the loop"
    backward = "scaler.scale(loss).backward()  # for loss.backward()"
    return (Edit(None, f"{made}\n{backward}\nscaler.step(optimizer); scaler.update()  # for optimizer.step()"),)


def halves_weights(job: Job) -> bool:
    """Whether 16 bits are advised for the weights, and not by autocast. Inputs that are tokens need no conversion."""
    given = job.memory.input
    return not job.trains and not job.note("arguments") and bool(given and "int" in (given.dtype or ""))


def in_16_bits(facts: Facts, job: Job, dtype: str) -> Remedy:
    """With what else must change for the job to run that way."""
    remedy, framework = _switch_to(facts, job, dtype), frameworks.named(job.framework)
    first: list[str | None] = []
    if job.computing.uses_bce and not job.settings.get("autocast") and not halves_weights(job):
        first.append(_BCE)
    if job.trains and dtype == "float16" and job.computing.own_backward and framework.scaled_backward:
        first.append(f"First replace loss.backward() with {framework.scaled_backward}, or the job will fail.")
    if first and remedy.settings:  # pasted now, its command would crash the job
        remedy = replace(remedy, settings=(), cautions=("Then run gpuwhy again, for the option to set.",))
    first.append(framework.precision_caveat(job, dtype) if job.trains else None)
    return replace(remedy, cautions=(*filter(None, first), *remedy.cautions))


def _switch_to(facts: Facts, job: Job, dtype: str) -> Remedy:
    action = f"Train in mixed precision, with {dtype}." if job.trains else f"Run the model in {dtype}."
    cautions: tuple[str, ...] = (_OVERFLOW if dtype == "float16" else _DIGITS,)
    if _is_offered(facts, job, dtype):
        return Remedy(action, (Setting("precision", dtype, job.origins["precision"]),), cautions=cautions)
    framework, pipeline = frameworks.named(job.framework), job.note("pipeline")
    if halves_weights(job) and pipeline:
        option = "dtype" if version_of(pipeline) >= DTYPE_SINCE else "torch_dtype"
        edits: tuple[Edit, ...] = (Edit(pipeline.location, f'pipeline(..., {option}="float16")'),)
    elif halves_weights(job):
        name = (job.models and job.models[0].variable) or "model"
        edits = (Edit(None, f"{name}.half()  # after it is loaded"),)
    elif _is_managed(job):
        note = job.note(injection.PRECISION[job.framework][0]) if job.framework in injection.PRECISION else None
        edits = (Edit(note.location if note else None, framework.precision_advice(dtype).partition(", or for")[0]),)
    else:
        what = "the forward pass and the loss" if job.trains else "the model's call"
        edits = (Edit(None, f'with torch.autocast("cuda", dtype=torch.{dtype}):  # around {what}'),)
        if job.trains and dtype == "float16":
            edits, cautions = (*edits, *_scaling(facts)), (_CLIPPING, *cautions)
    return Remedy(action, edits=edits, cautions=cautions)


def with_tf32(facts: Facts, job: Job) -> Remedy:
    """An installed program has no place for the line, so `run --set` carries it in."""
    if installed_package(job) and job.command:
        command = shell.command(job.command, shell.shell_of(facts.machine))
        return Remedy("Turn on TF32.", commands=(f"gpuwhy run --set tf32=true -- {command}",), cautions=(_DIGITS,))
    edit = Edit(None, 'torch.set_float32_matmul_precision("high")  # before the first step')
    return Remedy("Turn on TF32.", edits=(edit,), cautions=(_DIGITS,))


def in_float32() -> Remedy:
    return Remedy(
        "Compute in float32, unless the job needs the digits.",
        edits=(Edit(None, "model.float()  # and .float() on its inputs: NumPy's arrays are float64 by default"),),
    )
