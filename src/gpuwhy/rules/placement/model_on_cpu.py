from __future__ import annotations

import re

from gpuwhy import frameworks
from gpuwhy.advice.speed import gains
from gpuwhy.derive.gpus import first_gpu, other_backend
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job, Model
from gpuwhy.frameworks.framework import WhyCpu
from gpuwhy.location import Location
from gpuwhy.report import Edit, Finding, Fix
from gpuwhy.rules import speed
from gpuwhy.rules.placement import model_on_cpu_logged
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration, times

DOC = """\
The model's weights are in the computer's memory, so it runs on the CPU although a GPU is usable.
`torch.cuda.is_available()` being True moves nothing: the model and each batch must be sent there.

In plain PyTorch, call `model.to(device)` before making the optimizer, and `x = x.to(device)` for each batch. Under a
framework the finding gives that framework's own option. It is a warning even where the CPU was asked for by name, and
then says so. A second model on the CPU is reported when the GPU waits for it.

A small network whose calls take under a millisecond, or hold few samples, as in much reinforcement learning, gets only
a note: launching its kernels would take about as long."""

SMALL = 250_000  # parameters
QUICK_CALL = 0.001  # seconds, about what it takes to launch a small network's training step
LITTLE_WORK = 1_000_000  # parameters times samples: a few MFLOP, which one core does in well under that

_MAY_BE_SLOWER = "A network this small can be faster on the CPU, unless its batches are large: time both."


def check(facts: Facts) -> Finding | None:
    job = facts.job
    if job is None:
        return model_on_cpu_logged.check(facts)
    if not job.models or job.models[0].quantized:
        return None
    if job.device != "cpu":
        return _second_model(facts, job)
    model, device = job.models[0], _usable_device(facts)
    if all(_is_better_on_cpu(job, one) for one in job.models):
        return _stays(model)
    if device is None:
        fix = Fix("Find out why PyTorch cannot use a GPU here.", ("gpuwhy check",))
        return Finding(RULE.id, "warning", "measured", "The model runs on the CPU.", (), model.called_at, fix)
    why = _by_framework(job, model) if device == "cuda" else None
    if not why and model.device_chosen_at:
        if job.crash and not job.trains and not job.timing and _names_gpu(model.device_chosen_at):
            return None  # it may have crashed before it came to that line
        why = _chosen(model.device_chosen_at, device)
    reason = "Nothing moved it to the GPU." if job.never_moves else "It is not on the GPU when it is called."
    why = why or WhyCpu(reason, model.made_at or model.called_at, _move(model, device))
    gpu = first_gpu(facts)
    return Finding(
        RULE.id,
        "warning",
        "measured",
        f"The model runs on the CPU, though PyTorch can use {f'the {gpu.name}' if gpu and gpu.name else 'the GPU'}.",
        (f"{_in_words(model)} {why.reason}", *[_MAY_BE_SLOWER] * all(map(_is_small, job.models))),
        why.location,
        why.fix,
    )


def _is_small(model: Model) -> bool:
    return 0 < model.parameters < SMALL and not model.convolutional


def _is_better_on_cpu(job: Job, model: Model) -> bool:
    """A library's own Python, or a busy host, makes a call slow on any device. So its arithmetic is counted too."""
    samples = job.timing and job.timing.samples
    light = bool(model.flat and samples and samples * model.parameters < LITTLE_WORK)
    return _is_small(model) and model.cpu_call is not None and (light or model.cpu_call < QUICK_CALL)


def _stays(model: Model) -> Finding:
    evidence = f"{model.name} has {model.parameters:,} parameters, and a call takes {duration(model.cpu_call or 0)}."
    summary = "The model runs on the CPU, and is so small that a GPU would hardly be faster, and may be slower."
    return Finding(RULE.id, "info", "likely", summary, (evidence,), model.made_at or model.called_at)


def _names_gpu(line: Location) -> bool:
    code = (line.code or "").partition("#")[0]
    return bool(re.search(r"\.cuda\(|[\"']cuda", code)) and not re.search(r"cpu|\belse\b", code)


def _chosen(line: Location, device: str) -> WhyCpu:
    if _names_gpu(line):
        fix = Fix("See that the move runs, before the model is called: look at the option or condition around it.")
        return WhyCpu("This line names the GPU, but the model is not there when it is called.", line, fix)
    fix = Fix(f'Make it "{device}" here, or in the option or condition that this line depends on.')
    return WhyCpu("The script moves it to a device of its choice, and that is the CPU.", line, fix)


def _usable_device(facts: Facts) -> str | None:
    torch = facts.install.torch
    if torch and (torch.cuda_available or (torch.cuda_available is None and torch.cuda_built and facts.machine.nvidia)):
        return "cuda"
    return other_backend(facts)


def _by_framework(job: Job, model: Model) -> WhyCpu | None:
    return next(filter(None, (framework.why_cpu(job, model) for framework in frameworks.FRAMEWORKS)), None)


def _in_words(model: Model) -> str:
    if not model.parameters:
        return "Its results are computed there."
    return f"{model.name}'s {model.parameters:,} parameters are in the computer's memory."


def _move(model: Model, device: str) -> Fix:
    if model.by_library and not model.made_at:
        return Fix(f'A library calls the model. Give it the device "{device}", usually as an option named device.')
    name = model.variable or "model"
    edits = [Edit(model.made_at, f'{name} = ...; {name}.to("{device}")' if model.made_at else f'{name}.to("{device}")')]
    if model.batch_variables:
        moves = "; ".join(_moved(variable, device) for variable in model.batch_variables)
        edits.append(Edit(model.called_at, f"{moves}  # before this line"))
    return Fix(
        f'Move the model, a loss that has weights, and the tensors of each batch: x = x.to("{device}"). If '
        "the script already does so with a "
        f'device variable or option, just make that "{device}".',
        edits=tuple(edits),
    )


def _moved(variable: str, device: str) -> str:
    name = variable.lstrip("*")
    if name == variable:
        return f'{name} = {name}.to("{device}")'
    return f'{name} = {{key: value.to("{device}") for key, value in {name}.items()}}'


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
        f"A second model, {model.name}, runs on the CPU as the GPU waits. Up to {times(slowdown.gain)} faster.",
        (f"It takes {slowdown.in_figures}.",),
        model.made_at or model.called_at,
        Fix(f'Move it and its inputs to the GPU too: {model.variable or "model"}.to("{job.device}").'),
    )


RULE = Rule("model-on-cpu", "The model runs on the CPU", DOC, check, speed.OUTRANKS)
