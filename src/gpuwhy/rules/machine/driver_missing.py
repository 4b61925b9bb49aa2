from __future__ import annotations

from dataclasses import replace

from gpuwhy.advice.install.driver_advice import install_driver
from gpuwhy.derive.access import withheld_by_container, withheld_by_scheduler
from gpuwhy.derive.gpus import driver_absent, first_gpu, gpu_name, no_nvidia, other_backend
from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import NO_GPU_EFFECTS, Rule

DOC = """\
PyTorch's wheels bring CUDA with them, but not the driver. Here NVIDIA's driver is not installed, or its kernel \
module is not loaded. On Linux the second is common after a kernel update, with Secure Boot, or while the nouveau \
driver holds the GPU.

Install or repair the driver, and reboot. GPUs up to the GTX 10 series and the V100 need the 580 series or older. \
WSL uses the driver of Windows. The CUDA Toolkit is not needed."""

NO_GPU = (
    "No NVIDIA GPU shows on the PCI bus either. A laptop may have it switched off, in the BIOS or by a power "
    "profile. On a machine that has none, there is nothing to fix."
)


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
            return Finding(RULE.id, "error", "likely", summary, (*evidence, NO_GPU), fix=fix)
    elif machine.driver.version or machine.driver.module_version:
        summary = "NVIDIA's driver is running, but its CUDA library cannot be found."
        fix = Fix(
            "Install the driver's compute libraries (libcuda1 on Debian, libnvidia-compute on Ubuntu), or the whole "
            "driver again. If this is a container, start it with --gpus all instead."
        )
    else:
        summary = f"No driver is installed for {gpu_name(gpu)}." if gpu else "No NVIDIA driver can be found."
        fix = install_driver(facts)
        if not gpu:
            fix = replace(fix, text=f"If this computer has no NVIDIA GPU, use the CPU. If it has one: {fix.text}")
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
        return Fix("Restart Windows, and see that the GPU is enabled in Device Manager. Else install the driver again.")
    if machine.slurm and machine.slurm.job_id:
        return Fix("This node is at fault: tell the cluster's administrators, and avoid it with --exclude.")
    words = ["On the host, reboot." if machine.container else "Reboot."]
    if machine.driver.nouveau:
        words.append("If that is not enough, blacklist the nouveau driver, which holds the GPU.")
    elif machine.driver.secure_boot:
        words.append("Secure Boot is on and refuses unsigned modules: enrol the driver's key (mokutil).")
    words.append(
        "After a kernel update the module must be rebuilt: install the running kernel's headers, run "
        "`sudo dkms autoinstall`, and reboot. This command loads it, or says why it cannot:"
    )
    return Fix(" ".join(words), ("sudo modprobe nvidia",))


RULE = Rule(
    "driver-missing",
    "NVIDIA's driver is not installed, or not running",
    DOC,
    check,
    NO_GPU_EFFECTS,
    ("driver", "torch"),
)
