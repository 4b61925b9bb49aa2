from __future__ import annotations

from dataclasses import replace

from gpuwhy.advice.install.driver import install_driver
from gpuwhy.derive.access import withheld_by_container, withheld_by_scheduler
from gpuwhy.derive.gpus import driver_absent, first_gpu, gpu_name, no_nvidia, other_backend
from gpuwhy.facts import Facts
from gpuwhy.prose import capitalised
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import NO_GPU_EFFECTS, Rule

DOC = """\
NVIDIA's driver is not installed, or its kernel module is not loaded, as after a kernel update or under Secure Boot. \
Install or repair it, and reboot. WSL uses the driver of Windows. The CUDA Toolkit is not needed."""

NO_GPU = "No NVIDIA GPU shows on the PCI bus: a laptop may have it switched off. If there is none, nothing is broken."


def check(facts: Facts) -> Finding | None:
    machine = facts.machine
    if not _applies(facts):
        return None
    gpu = first_gpu(facts)
    evidence = facts.messages("no-driver") + ((machine.driver.error,) if machine.driver.error else ())
    by_nvidia_smi = any(
        symptom.details.get("by") == "nvidia-smi" for symptom in facts.symptoms if symptom.kind == "no-driver"
    )
    if (machine.driver.state == "not-loaded" or by_nvidia_smi) and not machine.wsl:
        summary, fix = "NVIDIA's driver is installed, but it is not running.", _load(facts)
        if machine.gpus is not None and not machine.nvidia and machine.driver.queried:
            return Finding(RULE.id, "error", "likely", summary, (NO_GPU, *evidence), fix=fix)
    elif machine.driver.version or machine.driver.module_version:
        summary = "NVIDIA's driver is running, but its CUDA library cannot be found."
        fix = Fix(
            "Install the driver's compute libraries: libcuda1 on Debian, libnvidia-compute on Ubuntu."
            + " In a container, use --gpus all instead." * (machine.container is not False),
            alternatives=("Or install the whole driver again.",),
        )
    else:
        summary = f"No driver is installed for {gpu_name(gpu)}." if gpu else "No NVIDIA driver can be found."
        remedy = install_driver(facts)
        unsure = () if gpu else ("If this computer has no NVIDIA GPU, use the CPU instead.",)
        fix = replace(remedy, cautions=(*unsure, *remedy.cautions)).as_fix(facts)
    sure = by_nvidia_smi or machine.driver.state == "not-loaded" or (gpu and machine.driver.queried)
    return Finding(RULE.id, "error", "measured" if sure else "likely", summary, evidence, fix=fix)


def _applies(facts: Facts) -> bool:
    machine = facts.machine
    no_library = machine.driver.state == "fine" and machine.driver.cuda_library is False and bool(machine.nvidia)
    if not (driver_absent(facts) or no_library) or no_nvidia(facts) or other_backend(facts):
        return False
    if not machine.driver.queried and facts.symptom("driver-too-old", "driver-mismatch"):  # so there is a driver
        return False
    if withheld_by_scheduler(facts) or withheld_by_container(facts) or (machine.hosted and not machine.nvidia):
        return False
    # Where a search finds no GPU and no trace of a driver, the likelier cause is that there is no GPU.
    return not machine.driver.queried or bool(machine.nvidia or machine.wsl or machine.driver.state == "not-loaded")


def _load(facts: Facts) -> Fix:
    machine = facts.machine
    if machine.system == "windows":
        again = ("If that does not help, install the driver again.",)
        return Fix("Restart Windows, and see that the GPU is enabled in Device Manager.", alternatives=again)
    if machine.slurm and machine.slurm.job_id:
        return Fix("Avoid this node with --exclude, and tell the cluster's administrators.")
    action = "reboot, or load the kernel module, which also says why that fails."
    if machine.driver.nouveau:
        action = "blacklist the nouveau driver, which holds the GPU, and reboot."
    elif machine.driver.secure_boot:
        action = "load the kernel module. If Secure Boot refuses it, enrol the driver's key with mokutil."
    rebuild = "After a kernel update, install the running kernel's headers, run `sudo dkms autoinstall`, and reboot."
    text = f"On the host, {action}" if machine.container else capitalised(action)
    return Fix(text, ("sudo modprobe nvidia",), alternatives=(rebuild,))


RULE = Rule(
    "driver-missing",
    "NVIDIA's driver is not installed, or not running",
    DOC,
    check,
    NO_GPU_EFFECTS,
    ("driver", "torch"),
)
