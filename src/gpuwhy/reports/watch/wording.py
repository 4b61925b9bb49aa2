"""The sentences of `gpuwhy watch` that belong to no rule."""

from __future__ import annotations

import importlib.util
import shutil
import site
import sys
from typing import Iterator, Mapping, Sequence

from gpuwhy import shell
from gpuwhy.analyse.live.survey import Survey
from gpuwhy.collect import spy
from gpuwhy.facts.machine import Machine
from gpuwhy.facts.watched import Watched
from gpuwhy.report import Finding
from gpuwhy.rules.device.utilization import pattern_of
from gpuwhy.rules.watched.states import Judged, State, is_too_early
from gpuwhy.units import counted, size

_CAUSES = {
    "input-bound": "it waits for data",
    "host-bound": "the CPU does other work",
    "launch-bound": "its kernels are too small",
    "transfer-bound": "it waits for copies",
}


def sentence(judged: Judged) -> str:
    job, state, findings, everywhere = judged
    if is_too_early(job):
        return f"{job.label} has not been watched for long enough to judge."
    if job.gpu is None:
        return f"{job.label} {_on_no_gpu(job, state, findings)}."
    gpu = f"GPU {job.gpu.index}" + (f" (one of its {len(everywhere)})" if everywhere[1:] else "")
    return f"{job.label} {_on_a_gpu(job, state, {finding.id: finding for finding in findings}, gpu)}."


def _on_a_gpu(job: Watched, state: State, findings: Mapping[str, Finding], gpu: str) -> str:
    share, used = f"{job.busy or 0:.0%} of the time", f"its utilization of {gpu} is {job.busy or 0:.0%}"
    if state == "throttled":
        return f"is throttled: {findings['gpu-throttled'].summary.rstrip('.')}"
    if state == "starved":
        cause = next((findings[name] for name in findings if name in _CAUSES and job.profile), None)
        why = f" because {_CAUSES[cause.id]}" + (f" at {cause.location}" if cause.location else "") if cause else ""
        return f"is starved{' in bursts' * (pattern_of(job) == 'bursts')}{why}: {used}"
    if state == "sharing":
        others = counted(len(job.rivals), "other job") if job.rivals[1:] else f"pid {job.rivals[0].pid}"
        if job.busy is None:
            return f"is probably sharing {gpu} with {others}"
        return f"is sharing {gpu} with {others}, and has it {share}"
    if state == "idle":
        on_cpu = ", and works only on the CPU" if job.effort and job.effort.working else ""
        return f"is idle on {gpu} while holding {'memory' if job.held is None else size(job.held)}{on_cpu}"
    if state == "busy" and job.other_gpus:
        return f"is busy: its GPUs work in turn or together, {gpu} {share}"
    return {
        "busy": f"is busy: {used}",
        "light": f"uses {gpu} {share}",
        "uneven": f"used {gpu} {share}, with a start, a stop or a pause: watch for longer",
    }.get(state, f"is on {gpu}, but the driver does not give its utilization")


def _on_no_gpu(job: Watched, state: State, findings: Sequence[Finding]) -> str:
    if job.doubtful:
        return "may be on a GPU, but NVML does not know it by this pid"
    if findings:
        return "runs PyTorch on the CPU, and is not on any GPU"
    if state == "unknown":
        return "is not on any GPU yet, and seems to be starting"
    if job.name in ("srun", "sbatch", "salloc"):
        return "is not the parent of its tasks, which Slurm starts itself: give a task's pid, on its node"
    if job.program and not job.program.python:
        return "is not on any GPU, and is not a Python process"
    torch = job.program and (job.program.torch or job.program.driver is None)
    return "is not on any GPU" + ("" if torch else ", and has not loaded PyTorch")


def no_jobs(gpus: int, measured: bool) -> str:
    if not measured:
        return "No job shows on any GPU, but the driver does not give their utilization."
    return "No job is on the GPU." if gpus == 1 else f"No job is on any of the {gpus} GPUs."


def unknown(survey: Survey, machine: Machine) -> Iterator[str]:
    hidden = any(survey.unmatched) or any(job.doubtful for job in survey.jobs)
    if not survey.guess and (survey.refused or (survey.unmatched and hidden)):
        yield f"Which processes are on the GPU: {_why_unmatched(survey, machine)}"
    if any(job.gpu and not job.desktop and pattern_of(job) == "hidden" for job in survey.jobs):
        yield "Each process's share of a GPU: this driver gives only the whole GPU's."


def _why_unmatched(survey: Survey, machine: Machine) -> str:
    reason = "NVML gives the host's pids in a container" if machine.container else "NVML's pids are not this system's"
    if survey.refused or survey.unmatched[-1] is None:
        reason = "NVML does not list them here"
    if machine.container:
        return f"{reason}. Run gpuwhy watch on the host, or restart the job under `gpuwhy run`."
    return f"{reason}. `gpuwhy run` tells from inside the job."


def why_no_stacks(job: Watched, refusal: spy.Refusal | None, machine: Machine) -> str:
    what = f"Where {job.label} spends its time"
    if refusal is None or not (job.program and job.program.python):
        return f"{what}: only the stack of a Python process can be read."
    if refusal.why == "denied":
        return f"{what}: this system does not permit reading its stack. {_permit(job, machine)}"
    if refusal.why == "failed":
        return f"{what}: py-spy could not read it ({refusal.said}). For a new Python, try the newest py-spy."
    upgrade = ["--upgrade"] if refusal.why == "old" else []
    installer = [sys.executable, "-m", "pip", "install"]
    if not importlib.util.find_spec("pip") and shutil.which("uv"):
        installer = ["uv", "pip", "install", "--python", sys.executable]
    install = shell.command([*installer, *upgrade, "py-spy"], shell.shell_of(machine))
    return (
        f"{what}: that needs {'a newer ' * bool(upgrade)}py-spy. The job can keep running. Install it with: `{install}`"
    )


def _permit(job: Watched, machine: Machine) -> str:
    if machine.system == "windows":
        return "Run the same command in a terminal that was opened with 'Run as administrator'."
    scope, again = spy.ptrace_scope(), [sys.executable, "-m", "gpuwhy", "watch", "--pid", str(job.pid)]
    otherwise = "With no such rights, restart the job under `gpuwhy run`, which needs none."
    if scope == 3:
        return f"kernel.yama.ptrace_scope is 3, which forbids it until the next boot. {otherwise}"
    if machine.container:
        return (
            "A container needs the capability SYS_PTRACE: start it with `docker run --cap-add SYS_PTRACE`, or run "
            f"gpuwhy as root on the host, with the job's pid there. {otherwise}"
        )
    if site.ENABLE_USER_SITE and __file__.startswith(site.getusersitepackages()):  # root's is another
        again = ["env", f"PYTHONUSERBASE={site.getuserbase()}", *again]
    return f"Run it as root: `sudo {shell.command(again, 'posix')}`. {otherwise}"
