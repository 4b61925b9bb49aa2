from __future__ import annotations

from gpuwhy.derive.access import withheld_by_container
from gpuwhy.derive.gpus import gpu_name
from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import NO_GPU_EFFECTS, Rule

DOC = """\
A container sees a GPU only if it was started with one. Start it with `--gpus all`, which needs the NVIDIA Container \
Toolkit on the host. Never install a driver in the image."""

START = Fix(
    "Start the container again with `docker run --gpus all ...`. Do not install a driver in it.",
    alternatives=("Compose takes `gpus: all`, Podman `--device nvidia.com/gpu=all`, and Apptainer `--nv`.",),
)
TOOLKIT = Fix(
    "On the host, install nvidia-container-toolkit from NVIDIA's repository, and register it. The restart stops "
    "running containers.",
    ("sudo nvidia-ctk runtime configure --runtime=docker", "sudo systemctl restart docker"),
)
DESKTOP = Fix("Update NVIDIA's driver for Windows and Docker Desktop, and turn on its WSL 2 engine.")


def check(facts: Facts) -> Finding | None:
    if not withheld_by_container(facts):
        return None
    machine = facts.machine
    evidence = facts.messages("container-runtime", "no-driver", "no-devices")
    if machine.nvidia and machine.driver.queried:
        host = f"The host has {gpu_name(machine.nvidia[0])}"
        if machine.driver.state == "missing" and not machine.driver.module_version:
            evidence = (f"{host}, but no NVIDIA kernel module shows: first try nvidia-smi there.", *evidence)
        else:
            evidence += (f"{host}.",)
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
            "Get nvidia-smi to work on the host, then update the NVIDIA Container Toolkit (Windows: Docker Desktop).",
            alternatives=("Reboot the host if its driver was updated.",),
        )
    if reason == "revoked" or driver.state == "failed":
        return "The container has lost its access to the GPU.", Fix(
            "Restart the container.",
            alternatives=(
                "This happens when systemd reloads on the host. To prevent it, also pass the devices by name: "
                "--device /dev/nvidia0 --device /dev/nvidiactl --device /dev/nvidia-uvm.",
            ),
        )
    # Where nvidia-smi works inside, the GPU was passed in, and only CUDA's library was left out.
    monitored = driver.version and facts.machine.container_gpus and facts.symptom("no-driver")
    if monitored or (driver.state == "fine" and driver.cuda_library is False):
        return "The container was given the GPU for monitoring only, without CUDA.", Fix(
            "Start it again with `--gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility`."
        )
    if facts.machine.container_gpus:
        return "The container asks for a GPU, but none was handed to it.", TOOLKIT
    return "The container was started without the GPU.", START


RULE = Rule("container-without-gpu", "The container was not given the GPU", DOC, check, NO_GPU_EFFECTS, ("container",))
