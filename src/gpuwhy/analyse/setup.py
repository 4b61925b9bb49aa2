"""The job's PyTorch and its variables, as the working process saw them, and who set each."""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping

from gpuwhy.analyse.frames import Stacks
from gpuwhy.facts.install import Install, Kernel, Torch
from gpuwhy.facts.job import Job
from gpuwhy.facts.launch import VARIABLES, VISIBLE_DEVICES, Accelerate, LateSetting, Launch, Setting
from gpuwhy.record.frozen import thaw
from gpuwhy.record.reader import Event, Events, Record


def install_of(record: Record, process: Events, job: Job) -> Install:
    start, said = process.last("start"), process.last("torch")
    install: Install = thaw(record.supervisor.last("install").get("install")) or Install()
    install = replace(install, python=start["python"], python_version=tuple(start["python_version"]))
    if not said:
        return install
    worked = job.steps > 1 or (bool(job.gpus) and not process.all("error"))
    kernels = [Kernel(f"cuda:{gpu.cuda_index}", gpu.name, gpu.capability) for gpu in job.gpus if worked]
    kernels += [Kernel(job.device)] if worked and job.device and job.device.startswith(("mps", "xpu")) else []
    major, _, minor = (said["cuda"] or "").partition(".")
    torch = replace(
        install.torch or Torch(),
        version=said["version"],
        cuda=(int(major), int(minor.partition(".")[0] or 0)) if major else None,
        hip=said["hip"],
        cuda_built=bool(major),
        cuda_available=True if process.all("cuda") else process.last("available").get("value"),
        device_count=process.last("cuda").get("count"),
        architectures=tuple(process.last("architectures").get("of") or said.get("architectures") or ()) or None,
        mps_available=process.last("backends").get("mps"),
        xpu_available=process.last("backends").get("xpu"),
        kernels=tuple(kernels),
    )
    return replace(install, torch=torch, torch_missing=False)


def launch_of(record: Record, process: Events, stacks: Stacks, job: Job) -> Launch:
    start, driver = process.last("start"), process.last("driver")
    accelerate: Accelerate | None = thaw(record.supervisor.last("accelerate").get("facts"))
    shell: Mapping[str, Setting] = thaw(record.supervisor.last("shell").get("variables", {}))
    changes = process.all("variable")
    in_time = [change for change in changes if not driver or change["position"] < driver["position"]]
    values = driver.get("variables") or {
        **start["variables"],
        **{change["name"]: change["value"] for change in in_time},
    }
    variables = {}
    for name in VARIABLES:
        change = next((change for change in reversed(in_time) if change["name"] == name), None)
        if name in values and (not name.startswith("ACCELERATE") or job.note("accelerator") or job.note("arguments")):
            own = change and change["value"] == values[name] and _by_script(change, stacks)
            variables[name] = own or _inherited(name, values, shell, accelerate)
    late = next((change for change in changes[len(in_time) :] if change["name"] == VISIBLE_DEVICES), None)
    # A job may set it for the processes that it starts, and not compute itself.
    too_late = LateSetting(_by_script(late, stacks), stacks[driver["stack"]].location) if late and job.steps else None
    return Launch(variables, too_late, accelerate)


def _by_script(change: Event, stacks: Stacks) -> Setting:
    return Setting(change["value"], "script", stacks[change["stack"]].location)


def _inherited(
    name: str, values: Mapping[str, str], shell: Mapping[str, Setting], accelerate: Accelerate | None
) -> Setting:
    value = values[name]
    if name == VISIBLE_DEVICES and accelerate and accelerate.gpu_ids and accelerate.gpu_ids.value == value != "all":
        return accelerate.gpu_ids
    if (
        name == VISIBLE_DEVICES
        and "SLURM_JOB_ID" in values
        and ("SLURM_JOB_GPUS" in values or "SLURM_STEP_GPUS" in values)
    ):
        return Setting(value, "scheduler")
    return shell[name] if name in shell and shell[name].value == value else Setting(value)
