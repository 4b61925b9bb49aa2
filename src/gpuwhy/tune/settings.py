"""`gpuwhy run --set KEY=VALUE`: the changes that `tune` tries, for a whole job and with no edit."""

from __future__ import annotations

import difflib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from gpuwhy.errors import GpuwhyError
from gpuwhy.frameworks import injection
from gpuwhy.probe import names
from gpuwhy.tune.overrides import Override, Place, Plan, applied_in, of_torch, through

ALTER_TRAINING = ("amp", "tf32", "batch_size")
DEBUG_VARIABLES = ("CUDA_LAUNCH_BLOCKING", "PYTORCH_NO_CUDA_MEMORY_CACHING")
_SMALLEST = {"num_workers": 0, "prefetch_factor": 1, "batch_size": 1, "threads": 1}
_ON_OR_OFF = ("persistent_workers", "pin_memory", "cudnn.benchmark", "tf32")
_ONLY_OFF = ("anomaly", "empty_cache", "debug")
KEYS = (*_SMALLEST, *_ON_OR_OFF, *_ONLY_OFF, "amp")
_PLACED = (*injection.LOADER_OPTIONS, "empty_cache", "anomaly")
_TRUTHS = {**dict.fromkeys(("true", "on", "yes", "1"), True), **dict.fromkeys(("false", "off", "no", "0"), False)}


@dataclass(frozen=True)
class Setting:
    key: str
    value: object
    places: tuple[Place, ...]
    text: str  # as it was given


def parse(texts: Sequence[str]) -> list[Setting]:
    """Of two for the same key and place, the later one holds."""
    return list({(setting.key, setting.places): setting for setting in map(_parsed, texts)}.values())


def _parsed(text: str) -> Setting:
    key, equals, rest = (part.strip() for part in text.partition("="))
    key, (value, _, place) = key.replace("-", "_").lower(), rest.partition("@")
    if key not in KEYS:
        near = "".join(f" Did you mean {other}?" for other in difflib.get_close_matches(key, KEYS, 1))
        raise GpuwhyError(f"--set knows no {key!r}.{near} The keys are {', '.join(KEYS)}.")
    if not equals:
        raise GpuwhyError(f"--set {text} needs a value, as in --set num_workers=4")
    return Setting(key, _value(key, value.lower()), (_place(key, place),) if place else (), text)


def _value(key: str, text: str) -> object:
    if key in _SMALLEST and text.isascii() and text.isdecimal() and int(text) >= _SMALLEST[key]:
        return int(text)
    if (key in _ON_OR_OFF and text in _TRUTHS) or (key in _ONLY_OFF and _TRUTHS.get(text) is False):
        return _TRUTHS[text]
    if key == "amp" and text in ("bf16", "fp16"):
        return text
    wanted = "true or false" if key in _ON_OR_OFF else "off" if key in _ONLY_OFF else "bf16 or fp16"
    wanted = f"a whole number from {_SMALLEST[key]}" if key in _SMALLEST else wanted
    raise GpuwhyError(f"--set {key} takes {wanted}, not {text!r}")


def _place(key: str, text: str) -> Place:
    match = re.fullmatch(r"(.+):([0-9]+)", text)
    if key not in _PLACED:
        raise GpuwhyError(f"--set {key} holds for the whole job, and takes no @FILE:LINE")
    if not match:
        raise GpuwhyError(f"--set {key}: write the place as @FILE:LINE, not @{text}")
    file = os.path.abspath(match[1]) if os.path.exists(match[1]) else os.path.normpath(match[1])
    return ((file, int(match[2]), int(match[2])),)


def plan_for(settings: Sequence[Setting]) -> Plan:
    keys = {setting.key for setting in settings}
    overrides = tuple(override for setting in settings for override in _overrides(setting))
    return Plan(overrides, dict.fromkeys(DEBUG_VARIABLES if "debug" in keys else ()))


def _overrides(setting: Setting) -> Iterator[Override]:
    key, value, places = setting.key, setting.value, setting.places
    if key in injection.LOADER_OPTIONS:
        # Those that hold options for torch's loader need to know only the batch size, by which they count their steps.
        direct = (point for point in injection.LOADERS.values() if not point.holder or key == "batch_size")
        yield from (through(point, key, value, places) for point in direct if key in point.options)
    elif key == "amp":
        for _, entries, options in injection.PRECISION.values():
            yield from (through(point, *options[str(value)]) for point in entries)
        yield through(
            injection.TRAINING_ARGUMENTS, "fp16" if value == "bf16" else "bf16", False
        )  # it refuses both at once
        yield from of_torch(key, value) if value == "bf16" else ()  # float16 needs a framework to scale the loss
    else:
        yield from of_torch("anomaly" if key == "debug" else key, value, places)


def account(settings: Sequence[Setting], record: Path) -> Iterator[str]:
    """What the report must say of them, once the job has ended."""
    applied = applied_in(record) | {"debug"}
    applied |= {"amp"} if applied & {"bf16", "fp16", "precision"} else set()
    done = [setting for setting in settings if setting.key in applied]
    if done:
        yield f"The job ran with {', '.join(setting.text for setting in done)}."
    altering = [setting.key for setting in done if setting.key in ALTER_TRAINING]
    if altering:
        yield f"{' and '.join(altering)} alter{'s' * (len(altering) == 1)} training."
    for setting in settings:
        declined = record / (names.DECLINED_MARK + setting.key)
        if declined.exists():
            yield f"--set {setting.text} was kept from a loader: {declined.read_text('utf-8', 'replace')}."
        elif setting.key not in applied:
            yield f"--set {setting.text} changed nothing: {_why_not(setting)}."


def _why_not(setting: Setting) -> str:
    there = " at that line" * bool(setting.places)
    return {
        "num_workers": f"no loader was made{there}",
        "persistent_workers": f"no loader with workers was made{there}",
        "prefetch_factor": f"no loader with workers was made{there}",
        "amp": "no model ran on a GPU" if setting.value == "bf16" else "fp16 needs Trainer, Lightning or Accelerate",
    }.get(setting.key, f"the job made no such call{there}")
