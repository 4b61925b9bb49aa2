"""Restricts each Python of a job to the GPUs that `gpuwhy run --gpu` chose, whatever a launcher or the script says."""

from __future__ import annotations

import os
import sys

from . import names
from .tracebacks import hide_frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .imports import Imports

VISIBLE = "CUDA_VISIBLE_DEVICES"
ORDER = "CUDA_DEVICE_ORDER"
HIDING_ALL = ("", "-1")  # how a job keeps a helper process off the GPU


def enforce(imports: Imports) -> None:
    chosen = os.environ.get(names.CHOICE_VARIABLE)
    if not chosen:
        return
    original = type(os.environ).__setitem__

    def __setitem__(environ: Any, name: Any, value: Any) -> None:
        original(environ, name, _permitted(name, value, chosen) if isinstance(value, str) else value)

    type(os.environ).__setitem__ = hide_frames(__setitem__)  # type: ignore[method-assign]
    for name in (VISIBLE, ORDER):
        os.environ[name] = os.environ.get(name, chosen)
    imports.after("accelerate.commands.config.config_args", lambda module: _follow_config(module, chosen))


def _permitted(name: object, value: str, chosen: str) -> str:
    """Some of the chosen GPUs may be picked, as by a launcher that gives each process one."""
    if name == ORDER:
        return "PCI_BUS_ID"  # which the chosen numbers count by
    if name != VISIBLE or value in HIDING_ALL or set(value.split(",")) <= set(chosen.split(",")):
        return value
    _say(f"--gpu overrides the job's own {VISIBLE}={value!a}.")
    return chosen


def _follow_config(module: Any, chosen: str) -> None:
    original = getattr(module, "load_config_from_file", None)

    def load_config_from_file(*args: Any, **kwargs: Any) -> Any:
        config = original(*args, **kwargs)  # type: ignore[misc]
        changes = _fit(vars(config), chosen.count(",") + 1)
        if changes:
            _say(f"--gpu overrides Accelerate's config: {', '.join(changes)}. The file is not changed.")
        return config

    if original:
        module.load_config_from_file = hide_frames(load_config_from_file)


def _fit(config: dict[str, Any], count: int) -> list[str]:
    """Change what contradicts the choice, and say what that was."""
    changes = []
    if config.get("gpu_ids") not in (None, "all"):
        changes.append(f"gpu_ids {config['gpu_ids']!a} is ignored")
        config["gpu_ids"] = "all"
    if config.get("use_cpu"):
        changes.append("use_cpu is ignored")
        config["use_cpu"] = False
    if config.get("num_machines", 1) != 1:
        return changes  # the other machines expect the processes that the config names
    processes, kind = config.get("num_processes"), config.get("distributed_type")
    if isinstance(processes, int) and processes > count:
        changes.append(f"num_processes is {count}, not {processes}, which shrinks the total batch")
        config["num_processes"] = count
    if kind in ("MULTI_GPU", "MULTI_CPU") and hasattr(type(kind), "NO"):
        kinds: Any = type(kind)
        config["distributed_type"] = kinds.NO if config.get("num_processes") == 1 else kinds.MULTI_GPU
    return changes


def _say(text: str) -> None:
    if sys.stderr:
        sys.stderr.write(f"gpuwhy: {text}\n")
