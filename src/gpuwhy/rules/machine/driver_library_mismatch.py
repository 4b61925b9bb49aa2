from __future__ import annotations

from gpuwhy.derive.gpus import gpu_worked
from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import NO_GPU_EFFECTS, Rule

DOC = """\
The driver's kernel module and its libraries are of different versions: after an update, or when another libcuda is \
found first. CUDA fails with error 803 or 804. After an update, reboot. It is a warning while CUDA still starts."""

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
        evidence = ("CUDA still starts, but nvidia-smi fails, and so will NCCL on several GPUs.", *evidence)
        return Finding(RULE.id, "warning", "measured", summary, evidence, fix=_fix(facts, code))
    return Finding(RULE.id, "error", "measured", summary, evidence, fix=_fix(facts, code))


def _fix(facts: Facts, code: int | None) -> Fix:
    machine = facts.machine
    if machine.wsl:
        return Fix("Run `wsl --shutdown` in Windows. If a Linux driver was installed inside WSL, remove it.")
    if code == FORWARD_COMPATIBILITY:
        return Fix(
            "Reboot if the driver was just updated; otherwise remove /usr/local/cuda/compat from the image and from "
            "LD_LIBRARY_PATH.",
            alternatives=("Or update the host's driver. GeForce GPUs cannot use the newer libcuda of cuda-compat.",),
        )
    who = "Ask the administrators to reboot the node" if machine.slurm else "Reboot"
    return Fix(
        f"{who}{' (the host, not only the container)' if machine.container else ''}: this follows a driver update.",
        alternatives=("If it stays, remove all drivers but one, and any libcuda on LD_LIBRARY_PATH.",),
    )


RULE = Rule(
    "driver-library-mismatch",
    "The driver's libraries do not match its kernel module",
    DOC,
    check,
    NO_GPU_EFFECTS,
    ("driver",),
)
