"""How to get an NVIDIA driver on this system. gpuwhy never installs one itself."""

from __future__ import annotations

from gpuwhy.advice.remedy import Remedy
from gpuwhy.derive.gpus import gpu_name, gpus_in_play
from gpuwhy.facts import Facts
from gpuwhy.knowledge.gpus import spec_of

_NO_TOOLKIT = ("The CUDA Toolkit is not needed.",)


def install_driver(facts: Facts, what: str = "Install NVIDIA's driver") -> Remedy:
    """`what` begins the sentence, as in "Update the driver to 580 or newer"."""
    machine = facts.machine
    last, limits = _last_branch(facts)
    if machine.slurm and machine.slurm.in_job is not False:
        return Remedy(f"Ask the cluster's administrators to {what[0].lower()}{what[1:]}, or try another partition.")
    if machine.hosted:
        return Remedy(f"Start a new session: on {machine.hosted.capitalize()} the driver cannot be changed.")
    if machine.wsl:
        action = f"{what} in Windows, from nvidia.com/drivers, then run `wsl --update` and `wsl --shutdown` there."
        return Remedy(action, cautions=(*limits, "Never install a Linux driver inside WSL."), alternatives=_NO_TOOLKIT)
    if machine.system == "windows":
        return Remedy(f"{what} from nvidia.com/drivers, and restart.", cautions=limits, alternatives=_NO_TOOLKIT)
    if machine.distribution == "ubuntu" and not machine.container:
        command = f"sudo apt install nvidia-driver-{last}" if last else "sudo ubuntu-drivers install"
        return Remedy(f"{what}, and reboot.", commands=(command,), cautions=limits, alternatives=_NO_TOOLKIT)
    source = "your distribution's packages" if machine.system else "nvidia.com/drivers or your distribution's packages"
    where = " on the host" if machine.container else ""
    return Remedy(f"{what}{where} from {source}, and reboot.", cautions=limits, alternatives=_NO_TOOLKIT)


def _last_branch(facts: Facts) -> tuple[int | None, tuple[str, ...]]:
    """The last driver series that supports these GPUs, if there is one, and the caution about it."""
    specs = [(spec_of(gpu), gpu_name(gpu)) for gpu in gpus_in_play(facts)]
    limits = [(spec.last_driver, name) for spec, name in specs if spec and spec.last_driver]
    if not any(spec for spec, _ in specs):
        return None, ("A GTX 10 series, a V100 or anything older needs the 580 series or earlier.",)
    if not limits:
        return None, ()
    last, name = min(limits)
    return last, (f"Take the {last} series: later ones drop {name}.",)
