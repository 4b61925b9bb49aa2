"""One recorded process as a `Job`."""

from __future__ import annotations

import collections
from dataclasses import replace
from typing import Any

from gpuwhy import frameworks
from gpuwhy.analyse.cores import cores_of
from gpuwhy.analyse.frames import Stacks
from gpuwhy.analyse.gpu_readings import gpus_of
from gpuwhy.analyse.loaders import loaders_of, made_loaders
from gpuwhy.analyse.memory import memory_of
from gpuwhy.analyse.period import period_of, timed_part
from gpuwhy.analyse.source import read_source
from gpuwhy.analyse.startup import startup_of
from gpuwhy.analyse.steady import Steady
from gpuwhy.analyse.step_timing import with_timing
from gpuwhy.analyse.troubles import crash_of
from gpuwhy.facts.job import Allowance, Job, Model, Note, Switch
from gpuwhy.facts.machine import Machine
from gpuwhy.location import Location
from gpuwhy.probe.names import MIN_STEPS
from gpuwhy.record.reader import Event, Events, Record

MIN_STEADY_STEPS = 4
_VARIABLE_SWITCHES = ("CUDA_LAUNCH_BLOCKING", "PYTORCH_NO_CUDA_MEMORY_CACHING", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


def steps_of(process: Events) -> int:
    counted = sum(interval["steps"] for interval in process.all("stretch")) + bool(process.all("model"))
    return int(process.last("end").get("steps", counted))


def job_of(record: Record, process: Events, machine: Machine, stacks: Stacks, steady: Steady) -> Job:
    start, settings = process.last("start"), process.last("settings")
    source = record.supervisor.last("source") or read_source(process)
    steps = steps_of(process)
    # An early probe only noted that it could not tell the steps of several threads apart.
    has_timing = steps >= MIN_STEPS and steady.steps >= MIN_STEADY_STEPS and not process.all("threads")
    timed = timed_part(process, stacks, steady.total("span") if has_timing else None)
    began = next((interval["start"] for interval in (timed or steady).intervals), None)
    job = Job(
        steps=steps,
        trains=bool(process.last("end").get("trained"))
        or any(interval["trained"] for interval in process.all("stretch")),
        startup=began and began - record.manifest["started"],
        preparations=startup_of(record, process, stacks, began) if began else (),
        models=_models(process, stacks, steady, source),
        gpus=gpus_of(process, machine),
        loaders=loaders_of(process, record.workers, stacks, steady),
        made_loaders=made_loaders(process, stacks),
        cores=cores_of(process, record.supervisor, steady),
        switches=_switches(process, stacks),
        settings={
            **{name: settings.get(name) for name in ("threads", "benchmark", "tf32", "compiled", "autocast_dtype")},
            "deterministic": settings.get("deterministic"),
            "autocast": _mixes_precision(process) or settings.get("autocast"),
        },
        framework=_framework(process, stacks),
        notes=_notes(process, stacks),
        config={name: Location(*place) for name, place in source["config"].items()},
        threaded=bool(process.all("threads")) or any(one["threaded"] for one in process.all("slice")),
        notebook=start["notebook"],
        never_moves=source.get("never_moves", False),
        guarded=source["guarded"],
        crash=crash_of(record, process, stacks),
        rank=int(start["variables"]["RANK"]) if start["variables"].get("RANK", "").isdigit() else None,
    )
    job = replace(job, generates=not job.trains and _generates(process, stacks))
    job = replace(job, memory=memory_of(record, process, stacks, job))
    if timed:
        job = replace(job, period=period_of(job, record, process, stacks, timed, source))
    elif has_timing and not _ends_serving(process):
        job = with_timing(job, record, process, stacks, steady, source)
        job = replace(job, allowance=_allowance(job, record, process, steady))
    return job


def _ends_serving(process: Events) -> bool:
    """Its steady steps then only warmed it up."""
    last = process.last("slice")
    return bool(last and last["threaded"] and last["serves"] and not process.last("end").get("trained"))


def _models(process: Events, stacks: Stacks, steady: Steady, source: Event) -> tuple[Model, ...]:
    """The primary model has the most weights among those that the steady run calls, in training if it trains."""
    calls: collections.Counter[str] = collections.Counter()
    for interval in [
        interval for interval in steady.intervals if interval["trained"] == interval["steps"]
    ] or steady.intervals:
        calls.update(interval["models"])
    models = [
        Model(
            event["id"],
            event["name"],
            tuple(event["devices"]),
            stacks[event["stack"]].location,
            event["batch_device"],
            event["parameters"],
            event["dtype"],
            event.get("convolutional", False),
            event.get("quantized", False),
            tuple(event.get("replicas", ())),
            tuple(event.get("spilled", ())),
            **_made(source["made"].get(str(event["id"]))),
            checkpointed=event.get("checkpointed", False),
            flat=event.get("flat", False),
            by_library=any(frame.package != "torch" for frame in stacks[event["stack"]].inside),
            calls=calls[str(event["id"])],
        )
        for event in process.all("model")
    ]
    models = [model for model in models if not _is_dry_run(model, models, process)]
    most = max((model.calls for model in models), default=0)
    used = [model for model in models if model.calls or not most]
    return tuple(sorted(used, key=lambda model: (model.calls < most / 20, -model.parameters, -model.number)))


def _is_dry_run(model: Model, models: list[Model], process: Events) -> bool:
    """A few calls on the CPU, as to find a layer's size, before the same model is called on the GPU."""
    if model.devices != ("cpu",):
        return False
    moved = any(
        (other.name, other.parameters) == (model.name, model.parameters) and other.number > model.number
        for other in models
        if set(other.devices) - {"cpu", "meta"}
    )
    calls = sum(interval["models"].get(str(model.number), 0) for interval in process.all("stretch"))
    return moved and calls < MIN_STEPS


def _made(found: Event | None) -> dict[str, Any]:
    if not found:
        return {}
    made_at = Location(found["file"], found["line"], found["code"])
    chosen_at = Location(**found["moved"]) if found.get("moved") else None
    return {
        "variable": found["variable"],
        "made_at": made_at,
        "device_chosen_at": chosen_at,
        "batch_variables": tuple(found["batch"]),
    }


def _framework(process: Events, stacks: Stacks) -> str | None:
    steps = [stacks[model["stack"]] for model in process.all("model")]
    drivers = [known for known in frameworks.FRAMEWORKS if any(stack.passes(known.drives, True) for stack in steps)]
    made = {note["name"] for note in process.all("note")}
    drivers += [known for known in frameworks.FRAMEWORKS if known.marked_by in made]
    return drivers[0].name if drivers else None


def _mixes_precision(process: Events) -> bool:
    """Accelerate does so inside the forward pass, where the probe sees it only if the model has layers."""
    return any(note["values"].get("native_amp") for note in process.all("note"))


def _generates(process: Events, stacks: Stacks) -> bool:
    return any(stacks[model["stack"]].passes(("transformers.generation",), True) for model in process.all("model"))


def _notes(process: Events, stacks: Stacks) -> tuple[Note, ...]:
    notes = []
    for event in process.all("note"):
        stack = stacks[event["stack"]]
        notes.append(
            Note(event["name"], stack.location, stack.inside[0].module if stack.inside else None, event["values"])
        )
    return tuple(notes)


def _switches(process: Events, stacks: Stacks) -> dict[str, Switch]:
    """What was on during the steps, and the last line that set it."""
    settings = process.all("settings")[-1:]
    set_at = {event["name"]: stacks[event["stack"]] for event in (*process.all("switch"), *process.all("variable"))}
    on: dict[str, str | None] = {
        name: None for event in settings for name in ("anomaly", "profiler", "threads") if event[name]
    }
    variables = {**(settings[0]["variables"] if settings else {}), **process.last("driver").get("variables", {})}
    if process.all("driver") and "CUDA_LAUNCH_BLOCKING" not in process.last("driver")["variables"]:
        variables.pop("CUDA_LAUNCH_BLOCKING", None)  # set after CUDA started, it does nothing
    on.update({name: variables[name] for name in _VARIABLE_SWITCHES if name in variables})
    switches = {}
    for name, value in on.items():
        stack = set_at.get(name, stacks[None])
        libraries = [frame.package for frame in stack.inside if frame.package not in ("torch", "os", "contextlib")]
        switches[name] = Switch(name, stack.location, value, libraries[0] if libraries else None)
    return switches


def _allowance(job: Job, record: Record, process: Events, steady: Steady) -> Allowance | None:
    deadline = record.supervisor.last("deadline").get("time")
    planned = frameworks.named(job.framework).planned_steps(job) or process.last("plan").get("steps")
    counter = "trained" if job.trains else "steps"
    finished = (
        process.all("end") and not process.last("end")["stopped"] and not record.supervisor.last("exit").get("signals")
    )
    if not deadline or not planned or not steady.total(counter) or finished:
        return None
    last = process.all("stretch")[-1]
    now, done = last["start"] + last["seconds"], sum(interval[counter] for interval in process.all("stretch"))
    needed = (planned - done) * steady.total("span") / steady.total(counter)
    return Allowance(deadline - now, needed, now - record.manifest["started"], planned)
