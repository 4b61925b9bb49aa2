"""How to get an NVIDIA driver on this system. gpuwhy never installs one itself."""

from __future__ import annotations

from gpuwhy.derive.gpus import gpu_name, gpus_in_play
from gpuwhy.facts import Facts
from gpuwhy.knowledge.gpus import spec_of
from gpuwhy.report import Fix


def install_driver(facts: Facts) -> Fix:
    machine = facts.machine
    last, limit = _last_branch(facts)
    if machine.slurm and machine.slurm.in_job is not False:
        return Fix("On a cluster only the administrators can do that: tell them, or try another partition.")
    if machine.hosted:
        return Fix(f"On {machine.hosted.capitalize()} the driver cannot be changed: start a new session.")
    if machine.wsl:
        return Fix(
            f"Install NVIDIA's driver in Windows, from nvidia.com/drivers{limit}, then run `wsl --update` and "
            "`wsl --shutdown` there. WSL 2 uses that driver: never install a Linux driver inside it."
        )
    if machine.system == "windows":
        return Fix(f"Install the driver from nvidia.com/drivers{limit}, and restart. The CUDA Toolkit is not needed.")
    if machine.distribution == "ubuntu" and not machine.container:
        command = f"sudo apt install nvidia-driver-{last}" if last else "sudo ubuntu-drivers install"
        return Fix(f"Install the driver{limit}, and reboot. The CUDA Toolkit is not needed.", (command,))
    source = "your distribution's packages" if machine.system else "nvidia.com/drivers or your distribution's packages"
    where = " on the host" if machine.container else ""
    return Fix(f"Install the driver{where} from {source}{limit}, and reboot. The CUDA Toolkit is not needed.")


def _last_branch(facts: Facts) -> tuple[int | None, str]:
    specs = [(spec_of(gpu), gpu_name(gpu)) for gpu in gpus_in_play(facts)]
    limits = [(spec.last_driver, name) for spec, name in specs if spec and spec.last_driver]
    if not any(spec for spec, _ in specs):
        return None, " (for a GTX 10 series, a V100 or anything older, no later than the 580 series)"
    if not limits:
        return None, ""
    last, name = min(limits)
    return last, f" (the {last} series: later ones drop {name})"
