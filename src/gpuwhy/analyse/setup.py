"""The job's PyTorch and its variables, as the working process saw them, and who set each."""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping

from gpuwhy.analyse.frames import Stacks
from gpuwhy.facts.install import Install, Kernel, Torch
from gpuwhy.facts.job import Job
from gpuwhy.facts.launch import VARIABLES, VISIBLE_DEVICES, Accelerate, LateSetting, Launch, Setting
from gpuwhy.record import events, nodes
from gpuwhy.record.reader import Events, Record


def install_of(record: Record, process: Events, job: Job) -> Install:
    start, said, stored = process.start, process.last(events.Torch), record.supervisor.last(events.InstallFacts)
    install = stored.install if stored else Install()
    install = replace(install, python=start.python, python_version=tuple(start.python_version))
    if not said:
        return install
    worked = job.steps > 1 or (bool(job.gpus) and not process.all(events.Error))
    kernels = [Kernel(f"cuda:{gpu.cuda_index}", gpu.name, gpu.capability) for gpu in job.gpus if worked]
    kernels += [Kernel(job.device)] if worked and job.device and job.device.startswith(("mps", "xpu")) else []
    cuda, available = process.last(events.CudaStart), process.last(events.CudaAvailable)
    built_for, backends = process.last(events.Architectures), process.last(events.Backends)
    major, _, minor = (said.cuda or "").partition(".")
    torch = replace(
        install.torch or Torch(),
        version=said.version,
        cuda=(int(major), int(minor.partition(".")[0] or 0)) if major else None,
        hip=said.hip,
        cuda_built=bool(major),
        cuda_available=True if cuda else available.value if available else None,
        device_count=cuda.count if cuda else None,
        architectures=tuple((built_for and built_for.of) or said.architectures or ()) or None,
        mps_available=backends.mps if backends else None,
        xpu_available=backends.xpu if backends and backends.xpu != "" else None,
        kernels=tuple(kernels),
    )
    return replace(install, torch=torch, torch_missing=False)


def launch_of(record: Record, process: Events, stacks: Stacks, job: Job) -> Launch:
    driver, changes = process.last(events.DriverStart), process.all(events.Variable)
    launcher, inherited = record.supervisor.last(events.AccelerateFacts), record.supervisor.last(events.ShellFacts)
    accelerate, shell = launcher.facts if launcher else None, inherited.variables if inherited else {}
    afterwards = process.after(driver, events.Variable) if driver else []
    in_time = changes[: len(changes) - len(afterwards)]
    expected = {**process.start.variables, **{change.name: change.value for change in in_time}}
    values = (driver and driver.variables) or expected
    variables = {}
    for name in VARIABLES:
        change = next((change for change in reversed(in_time) if change.name == name), None)
        if name in values and (not name.startswith("ACCELERATE") or job.note("accelerator") or job.note("arguments")):
            own = change and change.value == values[name] and _by_script(change, stacks)
            variables[name] = own or _inherited(name, values, shell, accelerate)
    late = next((change for change in afterwards if change.name == VISIBLE_DEVICES), None)
    if not driver or not late or not job.steps:  # a job may set it for the processes that it starts, and not compute
        return Launch(variables, None, accelerate)
    return Launch(variables, LateSetting(_by_script(late, stacks), stacks[driver.stack].location), accelerate)


def environment_to_examine(record: Record, process: Events) -> tuple[str, Mapping[str, str], bool] | None:
    """For a job on this machine that did not get its GPU: its Python, its variables, and whether CUDA is in doubt."""
    worked = process.last(events.Device) and (bool(process.all(events.Interval)) or not process.all(events.Error))
    if worked or nodes.is_elsewhere(record, process) or not process.start.python:
        return None
    torch, variables = process.last(events.Torch), (process.last(events.DriverStart) or process.start).variables
    return process.start.python, variables, bool(torch and torch.cuda and not process.all(events.CudaStart))


def _by_script(change: events.Variable, stacks: Stacks) -> Setting:
    return Setting(change.value, "script", stacks[change.stack].location)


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
