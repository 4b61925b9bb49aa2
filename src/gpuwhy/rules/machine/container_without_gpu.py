from __future__ import annotations

from gpuwhy.derive.access import withheld_by_container
from gpuwhy.derive.gpus import gpu_name
from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import NO_GPU_EFFECTS, Rule

DOC = """\
A container sees a GPU only if it was started with one: the runtime then adds the host's driver and devices. This \
cannot be mended from inside, and a driver must never be installed in the image.

Start it with `--gpus all`. That needs the NVIDIA Container Toolkit on the host, which Docker Desktop includes."""

START = (
    "Start the container again with `docker run --gpus all ...`. In Compose, give the service `gpus: all`; with "
    "Podman use `--device nvidia.com/gpu=all`, with Apptainer `--nv`. Do not install a driver in the container."
)
TOOLKIT = Fix(
    "On the host, install the NVIDIA Container Toolkit (the package nvidia-container-toolkit, from NVIDIA's "
    "repository), then register it. The restart stops running containers.",
    ("sudo nvidia-ctk runtime configure --runtime=docker", "sudo systemctl restart docker"),
)
DESKTOP = Fix("Update NVIDIA's driver for Windows and Docker Desktop, and turn on its WSL 2 engine.")


def check(facts: Facts) -> Finding | None:
    if not withheld_by_container(facts):
        return None
    machine = facts.machine
    evidence = facts.messages("container-runtime", "no-driver", "no-devices")
    if machine.nvidia and machine.driver.queried:
        evidence += (f"The host has {gpu_name(machine.nvidia[0])}.",)
        if machine.driver.state == "missing" and not machine.driver.module_version:
            evidence += ("No NVIDIA kernel module shows either: see first that nvidia-smi works on the host.",)
    summary, fix = _situation(facts)
    sure = facts.symptom("container-runtime") or (machine.nvidia and machine.driver.queried)
    return Finding(RULE.id, "error", "measured" if sure else "likely", summary, evidence, fix=fix)


def _situation(facts: Facts) -> tuple[str, Fix]:
    symptom, driver = facts.symptom("container-runtime"), facts.machine.driver
    reason = symptom.details.get("reason") if symptom else None
    if reason == "no-toolkit":
        on_windows = facts.machine.system == "windows"
        return "Docker cannot hand over a GPU, because it has no NVIDIA runtime.", DESKTOP if on_windows else TOOLKIT
    if reason == "hook":
        return "NVIDIA's container runtime failed to hand over the GPU.", Fix(
            "See that nvidia-smi works on the host, and reboot it if its driver was updated. Then update the NVIDIA "
            "Container Toolkit (on Windows, Docker Desktop)."
        )
    if reason == "revoked" or driver.state == "failed":
        return "The container has lost its access to the GPU.", Fix(
            "Restart the container. This happens when systemd reloads on the host; to prevent it, also pass the "
            "devices by name (--device /dev/nvidia0 --device /dev/nvidiactl --device /dev/nvidia-uvm)."
        )
    # Where nvidia-smi works inside, the hand-over did, and only CUDA's library was left out.
    monitored = driver.version and facts.machine.container_gpus and facts.symptom("no-driver")
    if monitored or (driver.state == "fine" and driver.cuda_library is False):
        return "The container was given the GPU for monitoring only, without CUDA.", Fix(
            "Start it again with `--gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility`."
        )
    if facts.machine.container_gpus:
        return "The container asks for a GPU, but none was handed to it.", TOOLKIT
    return "The container was started without the GPU.", Fix(START)


RULE = Rule("container-without-gpu", "The container was not given the GPU", DOC, check, NO_GPU_EFFECTS, ("container",))
