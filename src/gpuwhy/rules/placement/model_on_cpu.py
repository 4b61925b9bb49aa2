from __future__ import annotations

from gpuwhy.advice.own_code import fix_for
from gpuwhy.advice.placement import to_gpu
from gpuwhy.advice.speed import gains
from gpuwhy.derive.gpus import first_gpu, other_backend
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job, Model
from gpuwhy.report import Finding
from gpuwhy.rules import speed
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration

DOC = """\
The model runs on the CPU although a GPU is usable: `torch.cuda.is_available()` moves nothing. Set the job's device
option, or call `model.to(device)` and `x = x.to(device)` for each batch.

A second model on the CPU is reported when the GPU waits for it. A network too small to gain from a GPU gets only a
note."""

SMALL = 250_000  # parameters
QUICK_CALL = 0.001  # seconds, about what it takes to launch a small network's training step
LITTLE_WORK = 1_000_000  # parameters times samples: a few MFLOP, which one core does in well under that

_MAY_BE_SLOWER = "A network this small can be faster on the CPU: time both."


def check(facts: Facts) -> Finding | None:
    job = facts.job
    if job is None:
        return _from_log(facts)
    if not job.models or job.models[0].quantized:
        return None
    if job.device != "cpu":
        return _second_model(facts, job)
    model, device = job.models[0], _usable_device(facts)
    if all(_is_better_on_cpu(job, one) for one in job.models):
        return _too_small(model)
    if device is None:
        fix = to_gpu.CHECK_SETUP.as_fix(facts)
        return Finding(RULE.id, "warning", "measured", "The model runs on the CPU.", (), model.called_at, fix)
    chosen_at = model.device_chosen_at
    if job.crash and not job.trains and not job.timing and chosen_at and to_gpu.names_gpu(chosen_at):
        return None  # it may have crashed before it came to that line
    cause, small = to_gpu.cause_in_run(facts, job, model, device), all(map(_is_small, job.models))
    gpu = first_gpu(facts)
    return Finding(
        RULE.id,
        "warning",
        "measured",
        f"The model runs on the CPU, though PyTorch can use {f'the {gpu.name}' if gpu and gpu.name else 'the GPU'}.",
        (cause.reason, *[_MAY_BE_SLOWER] * small, _in_words(model)),
        cause.location,
        fix_for(facts, cause.remedy),
        key_evidence=1 + small,
    )


def _from_log(facts: Facts) -> Finding | None:
    symptom, torch = facts.symptom("on-cpu"), facts.install.torch
    if not symptom:
        return None
    usable = symptom.details.get("gpu_available", torch.cuda_available if torch else None)
    if usable is False or not (usable or facts.machine.nvidia):
        return None
    though = "PyTorch can use a GPU here" if usable else "the machine has an NVIDIA GPU"
    return Finding(
        RULE.id,
        "warning",
        "measured" if usable else "likely",
        f"The model runs on the CPU, though {though}.",
        (symptom.quote,),
        fix=to_gpu.from_log(symptom.details["by"], bool(usable)).as_fix(facts),
    )


def _is_small(model: Model) -> bool:
    return 0 < model.parameters < SMALL and not model.convolutional


def _is_better_on_cpu(job: Job, model: Model) -> bool:
    """A library's own Python, or a busy host, makes a call slow on any device. So its arithmetic is counted too."""
    samples = job.timing and job.timing.samples
    light = bool(model.flat and samples and samples * model.parameters < LITTLE_WORK)
    return _is_small(model) and model.cpu_call is not None and (light or model.cpu_call < QUICK_CALL)


def _too_small(model: Model) -> Finding:
    evidence = f"{model.name} has {model.parameters:,} parameters, and a call takes {duration(model.cpu_call or 0)}."
    summary = "The model runs on the CPU, and is so small that a GPU would hardly be faster, and may be slower."
    return Finding(RULE.id, "info", "likely", summary, (evidence,), model.made_at or model.called_at)


def _usable_device(facts: Facts) -> str | None:
    torch = facts.install.torch
    if torch and (torch.cuda_available or (torch.cuda_available is None and torch.cuda_built and facts.machine.nvidia)):
        return "cuda"
    return other_backend(facts)


def _in_words(model: Model) -> str:
    if not model.parameters:
        return "Its results are computed there."
    return f"{model.name}'s {model.parameters:,} parameters are in the computer's memory."


def _second_model(facts: Facts, job: Job) -> Finding | None:
    model = max(
        (model for model in job.models if model.devices == ("cpu",)), key=lambda model: model.seconds, default=None
    )
    slowdown = gains.slowdown_of(job, job.costs_of("computing"))
    if not model or not slowdown or not slowdown.matters or _is_better_on_cpu(job, model):
        return None
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        f"A second model, {model.name}, runs on the CPU as the GPU waits.",
        (f"It takes {slowdown.in_figures}.",),
        model.made_at or model.called_at,
        to_gpu.second_model(job, model),
    )


RULE = Rule("model-on-cpu", "The model runs on the CPU", DOC, check, speed.OUTRANKS)
