"""Fixes in torch's own settings: threads, debug modes, `empty_cache()`, cuDNN's search, TF32 and mixed precision."""

from __future__ import annotations

import re
from functools import partial
from typing import Callable, Iterator

import libcst as cst

from gpuwhy import frameworks
from gpuwhy.advice.remedy import Remedy
from gpuwhy.advice.speed import precision
from gpuwhy.advice.speed.cores import share_of_cores
from gpuwhy.advice.speed.crowding import crowded_lines
from gpuwhy.analyse.trial import lines_to_models, switched_at
from gpuwhy.frameworks import injection
from gpuwhy.knowledge.gpus import GpuSpec
from gpuwhy.location import Location
from gpuwhy.report import Edit, Finding
from gpuwhy.tune import syntax
from gpuwhy.tune.change import Change
from gpuwhy.tune.experiment import Case, Experiment
from gpuwhy.tune.loader_edit import ObstacleError
from gpuwhy.tune.overrides import SWITCHES, Override, Place, of_torch, through
from gpuwhy.tune.settings import DEBUG_VARIABLES
from gpuwhy.tune.sources import Rewrite, Source, source_at


def experiments(case: Case) -> Iterator[Experiment]:
    for make in (_threads, _debug_modes, _emptying):
        yield from make(case)
    job, finding = case.subject.job, case.finding("gpu-bound")
    gpu = precision.nvidia_gpu(case.subject.facts)
    if not finding or not gpu:
        return
    choices = (
        ("cudnn.benchmark", precision.cudnn_search(job), _cudnn_search),
        ("TF32", precision.tf32(job, gpu) if "tf32" in case.allowed else None, _tf32),
        ("mixed precision", precision.mixed_precision(job, gpu) if "amp" in case.allowed else None, _mixed_precision),
    )
    for name, remedy, written in choices:
        if remedy:
            yield _attempt(name, finding, remedy, partial(written, case, gpu))


def _written(rewrites: list[Rewrite], location: Location | None, code: str) -> Change:
    return Change(rewrites=tuple(rewrites)) if rewrites else Change(by_hand=(Edit(location, code),))


def _calls(location: Location | None, pattern: str) -> list[tuple[Source, cst.Call]]:
    source = source_at(location)
    return [(source, call) for call in source.calls_at(location.line, pattern)] if source and location else []


def _place(location: Location) -> Place:
    return ((location.file, location.line or 0, location.line or 0),)


def _sources(case: Case) -> list[Source]:
    """The files between the script and the model, the script first."""
    return list(filter(None, dict.fromkeys(map(source_at, lines_to_models(case.subject)))))


def _new_line(case: Case, statement: str) -> Change:
    return _written([syntax.after_imports(source, statement) for source in _sources(case)[:1]], None, statement)


def _threads(case: Case) -> Iterator[Experiment]:
    job, finding = case.subject.job, case.finding("cpu-oversubscribed")
    if not finding or not job.cores or not crowded_lines(job):
        return
    fitting, places = int(share_of_cores(job)), switched_at(case.subject, "threads")
    calls = [found for place in places for found in _calls(place, "set_num_threads") if found[1].args]

    def threads(count: int) -> Change:
        code = f"torch.set_num_threads({count})"
        rewrites = [syntax.replace(source, call.args[0].value, str(count)) for source, call in calls]
        edit = _written(rewrites, places[-1], code) if places else _new_line(case, code)
        return Change((("threads", count),), of_torch("threads", count)) + edit

    yield Experiment(
        "fewer threads", finding, threads(fitting), lambda _: threads(fitting // 2) if fitting > 1 else None
    )


def _debug_modes(case: Case) -> Iterator[Experiment]:
    job, finding = case.subject.job, case.finding("debug-mode-on")
    if not finding or not finding.is_problem:
        return
    change = _anomaly_off(case) if "anomaly" in job.switches else Change()
    for switch in (job.switches[name] for name in DEBUG_VARIABLES if name in job.switches):
        if switch.value != "0":
            change += Change(((switch.name, False),), held=((switch.name, None),)) + _unset(
                switch.name, switch.location
            )
    obstacle = "" if change.settings else "the job's own code uses the profiler, so only you can take it out"
    yield Experiment("debug modes off", finding, None if obstacle else change, obstacle=obstacle)


def _anomaly_off(case: Case) -> Change:
    change = Change((("anomaly", False),), of_torch("anomaly", False))
    option = frameworks.named(case.subject.job.framework).anomaly_switch(case.subject.job)
    if option:
        rewrites = [
            syntax.set_argument(*one, "detect_anomaly", "False") for one in _calls(option.location, r"\w*Trainer")
        ]
        return change + _written(rewrites, option.location, option.code)
    for place in switched_at(case.subject, "anomaly"):
        rewrites = []
        for source, call in _calls(place, "(set_)?detect_anomaly|set_anomaly_enabled"):
            # Only the setter takes a value. It is at hand wherever the other is reached through its module.
            setter = source.code(call.func).replace(".detect_anomaly", ".set_detect_anomaly")
            rewrites += [syntax.replace(source, call, f"{setter}(False)")] * (setter != "detect_anomaly")
        change += _written(rewrites, place, "torch.autograd.set_detect_anomaly(False)")
    return change


def _unset(name: str, location: Location | None) -> Change:
    """Where the script sets a variable that it also inherits, the probe sees only the shell's."""
    if location is None:
        return Change(variables=((name, None),))
    source = source_at(location)
    found = [one for kind in (cst.Assign, cst.Expr) for one in source.at(kind, location.line)] if source else []
    alone = [
        one for one in found if source and re.match(rf"(os\.)?environ(\[|\.setdefault\().{name}\b", source.code(one))
    ]
    return _written([syntax.remove(source, one) for one in alone if source], location, f'os.environ.pop("{name}")')


def _emptying(case: Case) -> Iterator[Experiment]:
    job, finding = case.subject.job, case.finding("host-bound", "sync-stall", "launch-bound")
    places = [cost.location for cost in job.costs if cost.activity == "emptying"]
    places += [call.location for call in job.calls if call.name == "empty_cache"]
    change = Change()
    for place in dict.fromkeys(filter(None, places)):
        for source, call in _calls(place, "empty_cache"):
            statement = next(source.around(call))
            if isinstance(statement, cst.Expr):
                overrides = of_torch("empty_cache", False, [_place(place)])
                change += Change((("empty_cache", False),), overrides, rewrites=(syntax.remove(source, statement),))
    if finding and change.settings:
        yield Experiment("no empty_cache()", finding, change)


def _switched_on(case: Case, key: str, note: str) -> Change:
    """The trial sets it once, like the patch, so a later line of the job's that undoes it does so in both."""
    override = Override(key, "assign", "torch", SWITCHES[key], True)
    return Change(((key, True),), (override,), notes=(note,)) + _new_line(case, f"torch.{SWITCHES[key]} = True")


def _mentions(case: Case, pattern: bytes) -> bool:
    return any(re.search(pattern, source.data) for source in _sources(case))


def _cudnn_search(case: Case, gpu: GpuSpec) -> Change:
    if _mentions(case, rb"cudnn\.benchmark\b"):
        raise ObstacleError("the job sets it itself")
    note = "With cudnn.benchmark, two runs can differ in their last digits, and each new input size costs a search."
    return _switched_on(case, "cudnn.benchmark", note)


def _tf32(case: Case, gpu: GpuSpec) -> Change:
    if _mentions(case, rb"allow_tf32|fp32_precision|float32_matmul_precision"):
        raise ObstacleError("the job sets it itself")
    return _switched_on(case, "tf32", "TF32 alters training: products keep fewer digits.")


def _mixed_precision(case: Case, gpu: GpuSpec) -> Change:
    job, kind = case.subject.job, "bf16" if gpu.bf16 else "fp16"
    change = Change((("amp", kind),), notes=("Mixed precision alters training: compare the loss over a longer run.",))
    advice = frameworks.named(job.framework).precision_advice("bfloat16" if gpu.bf16 else "float16")
    if job.framework in injection.PRECISION:
        noted, entries, options = injection.PRECISION[job.framework]
        (option, value), note = options[kind], job.note(noted)
        place, code = note.location if note else None, repr(value).replace("'", '"')
        rewrites = [
            syntax.set_argument(*one, entries[0].options[option], code) for one in _calls(place, entries[0].written)
        ]
        injected = Change(overrides=tuple(through(point, option, value) for point in entries))
        return change + injected + _written(rewrites, place, advice)
    if not gpu.bf16:
        raise ObstacleError(f"float16 needs its loss scaled, which is yours to add: {advice}")
    # Which of the lines after the model can take its shorter numbers is for the user to say.
    edit = Edit(job.models[0].called_at, f"{advice}, then .float() on its result")
    return change + Change(overrides=of_torch("amp", kind), by_hand=(edit,))


def _attempt(name: str, finding: Finding, remedy: Remedy, written: Callable[[], Change]) -> Experiment:
    try:
        return Experiment(name, finding, None if remedy.obstacle else written(), obstacle=remedy.obstacle or "")
    except ObstacleError as obstacle:
        return Experiment(name, finding, obstacle=str(obstacle))
