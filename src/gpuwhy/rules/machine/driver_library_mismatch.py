from __future__ import annotations

from gpuwhy.derive.gpus import gpu_worked
from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import NO_GPU_EFFECTS, Rule

DOC = """\
The driver has two halves, a kernel module and libraries, and they must be of one version. They part when an update \
replaces the libraries under a running system, or when another copy of libcuda, such as an image's cuda-compat, is \
found first. CUDA then fails with error 803 or 804, and nvidia-smi says "Driver/library version mismatch".

A reboot fixes the first case. PyTorch is not at fault. It is a warning when CUDA still starts."""

SYSTEM_DRIVER_MISMATCH = 803
FORWARD_COMPATIBILITY = 804


def check(facts: Facts) -> Finding | None:
    driver, symptom = facts.machine.driver, facts.symptom("driver-mismatch")
    code = driver.cuda_error if driver.cuda_error in (SYSTEM_DRIVER_MISMATCH, FORWARD_COMPATIBILITY) else None
    if not (symptom or code or driver.state == "mismatch"):
        return None
    code = code or (symptom.details.get("code") if symptom else None)
    evidence = facts.messages("driver-mismatch") or ((f"Starting CUDA gives error {code}.",) if code else ())
    if driver.module_version:
        evidence += (f"The loaded kernel module is version {driver.module_version}.",)
    summary = "The driver's libraries and its kernel module are of different versions."
    if not code and (gpu_worked(facts) or driver.cuda_error == 0):
        evidence += ("CUDA still starts, but nvidia-smi fails, and so will NCCL on several GPUs.",)
        return Finding(RULE.id, "warning", "measured", summary, evidence, fix=_remedy(facts, code))
    return Finding(RULE.id, "error", "measured", summary, evidence, fix=_remedy(facts, code))


def _remedy(facts: Facts, code: int | None) -> Fix:
    machine = facts.machine
    if machine.wsl:
        return Fix("Run `wsl --shutdown` in Windows. If a Linux driver was installed inside WSL, remove it.")
    if code == FORWARD_COMPATIBILITY:
        return Fix(
            "If the driver was updated since the last boot, reboot. Otherwise a newer libcuda (from cuda-compat, "
            "which GeForce GPUs cannot use) is found first: update the host's driver, or remove the folder "
            "/usr/local/cuda/compat from the image and from LD_LIBRARY_PATH."
        )
    who = "Ask the administrators to reboot the node" if machine.slurm else "Reboot"
    return Fix(
        f"{who}{' (the host, not only the container)' if machine.container else ''}: this follows a driver update. "
        "If it stays, two drivers are installed: remove all but one, and any libcuda on LD_LIBRARY_PATH."
    )


RULE = Rule(
    "driver-library-mismatch",
    "The driver's two halves are of different versions",
    DOC,
    check,
    NO_GPU_EFFECTS,
    ("driver",),
)
