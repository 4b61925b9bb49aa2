"""Which of the GPUs that show here a scheduler or a container has granted."""

from __future__ import annotations

from typing import Mapping, Sequence

from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.facts.machine import Gpu, Machine

_SCHEDULERS = {"PBS_JOBID": "PBS", "LSB_JOBID": "LSF", "SGE_TASK_ID": "Grid Engine", "_CONDOR_SLOT": "HTCondor"}


def grant_of(machine: Machine, environ: Mapping[str, str]) -> tuple[str | None, Sequence[Gpu]]:
    """What limits the GPUs, and those it allows. `machine` was surveyed under `environ`."""
    gpus, grantor = machine.nvidia, None
    contained = _by_container(gpus, environ.get("NVIDIA_VISIBLE_DEVICES", ""))
    if len(contained) < len(gpus):
        grantor = "the container"
    scheduler = next((name for variable, name in _SCHEDULERS.items() if variable in environ), None)
    if machine.slurm and machine.slurm.job_id:
        grantor, gpus = "Slurm", _by_slurm(machine, environ)
    elif scheduler and VISIBLE_DEVICES in environ:
        grantor, gpus = scheduler, _visible(gpus)
    return grantor, [gpu for gpu in gpus if gpu in contained]


def _by_container(gpus: Sequence[Gpu], listed: str) -> Sequence[Gpu]:
    """An ordinary container shows only its own GPUs, numbered from 0. A privileged one shows all of the host's."""
    entries = _entries(listed)
    if listed == "none":
        return ()
    if not entries or len(entries) >= len(gpus) or not all(one.isdigit() or one[:4] == "GPU-" for one in entries):
        return gpus
    return _named(gpus, entries)


def _by_slurm(machine: Machine, environ: Mapping[str, str]) -> tuple[Gpu, ...]:
    """Slurm counts GPUs as nvidia-smi does on the whole node. A job that it confines sees only its own, from 0."""
    gpus = machine.nvidia
    listed = _entries(environ.get("SLURM_STEP_GPUS") or environ.get("SLURM_JOB_GPUS", ""))
    mask = _entries(environ.get(VISIBLE_DEVICES, ""))
    if listed and len(listed) < len(gpus):
        return _named(gpus, mask if mask and set(mask) <= set(listed) else listed)
    if VISIBLE_DEVICES in environ:
        return _visible(gpus)
    granted = len(listed) or (machine.slurm and machine.slurm.gpus_granted) or 0
    return gpus if granted >= len(gpus) else ()


def _entries(listed: str) -> list[str]:
    return [entry.strip() for entry in listed.split(",") if entry.strip()]


def _named(gpus: Sequence[Gpu], entries: Sequence[str]) -> tuple[Gpu, ...]:
    uuids = tuple(entry for entry in entries if entry.startswith("GPU-"))
    return tuple(gpu for gpu in gpus if str(gpu.index) in entries or (gpu.uuid or "").startswith(uuids))


def _visible(gpus: Sequence[Gpu]) -> tuple[Gpu, ...]:
    return tuple(gpu for gpu in gpus if gpu.cuda_index is not None)
