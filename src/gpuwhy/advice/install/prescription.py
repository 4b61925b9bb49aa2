"""The fix that is an installation: which build, said in words and as commands."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Sequence

from gpuwhy import shell
from gpuwhy.advice.install import installers, limits
from gpuwhy.advice.install.choice import Choice, choose, serves
from gpuwhy.advice.install.installers import Order, Step
from gpuwhy.derive.build import build_of, platform_of, tag_of
from gpuwhy.derive.gpus import driver_of, first_gpu, gpu_name, gpus_in_play
from gpuwhy.facts import Facts
from gpuwhy.facts.install import Install
from gpuwhy.facts.machine import Gpu
from gpuwhy.knowledge import dotted, drivers, numbers, table, wheels
from gpuwhy.knowledge.gpus import has_own_build, runs_on, spec_of
from gpuwhy.knowledge.wheels import Wheel
from gpuwhy.prose import capitalised
from gpuwhy.report import Fix

_SERIES = {"GTX 900": (5, 2), "RTX 20": (7, 5), "RTX 40": (8, 9), "RTX 50": (12, 0)}


@dataclass(frozen=True)
class Prescription:
    text: str
    steps: tuple[Step, ...] = ()  # to paste
    wheel: Wheel | None = None
    order: Order | None = None  # where installing alone fixes this environment, so that `gpuwhy fix` may do it

    def as_fix(self, facts: Facts, before: str = "", after: str = "") -> Fix:
        syntax = shell.shell_of(facts.machine)
        text = " ".join(part for part in (before, self.text, after) if part)
        return Fix(text, tuple(shell.command(step, syntax) for step in self.steps))

    def on_condition(self, facts: Facts) -> Prescription:
        """For a fix that only the user can tell to be the right one, and that `gpuwhy fix` therefore leaves alone."""
        if self.wheel and self.steps == (installers.gpuwhy_fix(facts.install),):
            index = wheels.index_of(self.wheel.variant, facts.install.index)
            return Prescription(f"{self.text} Its index is {index}.", (), self.wheel)
        return replace(self, order=None)

    @property
    def data(self) -> dict[str, str]:
        return {"torch": self.wheel.torch, "variant": self.wheel.variant} if self.wheel else {}


def prescribe(facts: Facts, family: str = "cu") -> Prescription:
    choice, install = choose(facts, family), facts.install
    wheel = choice.wheel
    from_conda = _from_conda_forge(facts, choice) if family == "cu" and not install.locked else None
    if from_conda:
        return from_conda
    if wheel is None:
        return Prescription(_nothing_fits(facts, choice))
    order = Order(_versions(facts, wheel), wheel.variant)
    words = _prerequisites(facts, choice, wheel)
    if choice.other_python or choice.blocked or install.locked:
        python = dotted(min(wheel.pythons[1], (3, 13))) if choice.other_python else None
        make = "Or make" if choice.blocked else "Make"
        words.append(f"{make} a new environment with PyTorch {wheel}, install your other packages there, and use it.")
        fresh = installers.fresh_steps(facts, order, python)
        return Prescription(" ".join([*words, *_caveats(facts, choice, wheel)]), fresh, wheel)
    if install.installer == "pixi" and _is_condas(install):
        words.append(f"Take pytorch out of {install.project}, and list torch {wheel} under its pypi-dependencies")
        words.append(f"with the index {wheels.index_of(wheel.variant, install.index)}: conda-forge has none that fits.")
        return Prescription(" ".join(words), (), wheel)
    companions = " and ".join(list(order.versions)[1:])
    words.append(f"Install PyTorch {wheel}" + (f", with the matching {companions}." if companions else "."))
    words += [*_version_change(facts, choice, wheel), *_caveats(facts, choice, wheel)]
    offer = ordering(facts, " ".join(words), order, wheel)
    return offer if choice.fits_now else replace(offer, order=None)


def ordering(facts: Facts, text: str, order: Order, wheel: Wheel | None = None) -> Prescription:
    """The installer's own command where that can do no harm, and else `gpuwhy fix`, which resolves first."""
    install = facts.install
    if install.installer == "poetry" and not install.project:
        text += " Poetry manages this environment: run the command in the folder of its project."
        return Prescription(text, (installers.gpuwhy_fix(install),), wheel)
    careful = install.python and limits.needs_care(order, install)
    return Prescription(
        text, (installers.gpuwhy_fix(install),) if careful else installers.steps(install, order), wheel, order
    )


def other_gpu(facts: Facts) -> Gpu | None:
    """An AMD or Intel GPU for which PyTorch has a build."""
    return next(filter(has_own_build, facts.machine.gpus or ()), None)


def prescribe_for_other_gpu(facts: Facts) -> Prescription | None:
    gpu = other_gpu(facts)
    family = "rocm" if gpu and gpu.vendor == "amd" else "xpu"
    if gpu is None or build_of(facts).kind == family:
        return None
    offer = prescribe(facts, family)
    return offer if offer.wheel else None


def prescribe_companions(facts: Facts, names: Sequence[str]) -> Prescription | None:
    """The torchvision or torchaudio that was released with the installed torch, where the table has it."""
    build, install = build_of(facts), facts.install
    if install.locked or _is_condas(install):
        return None
    if facts.machine.system == "macos":
        versions = {name: wheels.companion_for(build.release or "", name) for name in names}
        order = Order({name: version for name, version in versions.items() if version})
        return ordering(facts, _matching(facts, names), order) if order.versions else None
    published = wheels.published(platform_of(facts))
    wheel = next((wheel for wheel in published if (wheel.torch, wheel.variant) == (build.release, build.variant)), None)
    if wheel is None:
        return None
    order = Order({name: getattr(wheel, name) for name in names}, wheel.variant)
    return ordering(facts, _matching(facts, names), order, wheel)


def reinstall(facts: Facts) -> Prescription:
    """The same build again, with NVIDIA's libraries at the versions that it asks for."""
    build, install = build_of(facts), facts.install
    text = "Install PyTorch again, which also restores the libraries that it needs."
    tag = tag_of(build.version)
    if not (tag and install.installer in (None, "pip", "uv")) or install.locked or "dev" in (build.version or ""):
        return Prescription(text)
    return Prescription(text, installers.reinstalling_steps(install, Order({"torch": build.release or ""}, tag)))


def _is_condas(install: Install) -> bool:
    return bool(install.conda and "pytorch" in install.conda.packages)


def _matching(facts: Facts, names: Sequence[str]) -> str:
    return f"Install the {' and '.join(names)} made for {build_of(facts)}."


def _versions(facts: Facts, wheel: Wheel) -> dict[str, str]:
    install = facts.install
    present = {*install.packages, *install.companions, *(install.conda.packages if install.conda else ())}
    if not install.python and set(install.packages) <= {"torch"}:  # no list of packages: most people have it
        present.add("torchvision")
    return {"torch": wheel.torch, **{name: getattr(wheel, name) for name in wheels.COMPANIONS if name in present}}


def _from_conda_forge(facts: Facts, choice: Choice) -> Prescription | None:
    """The installed release if conda-forge has a build of it that fits, else the next newer, else the next older."""
    install, installed = facts.install, build_of(facts).release
    if not (install.conda and install.conda.channel == "conda-forge" and installed and choice.gpus):
        return None
    if install.installer not in ("conda", "pixi"):  # pip has written over conda's files
        return None
    newer = [release for release in wheels.releases() if numbers(release) > numbers(installed)]
    older = [release for release in reversed(wheels.releases()) if numbers(release) < numbers(installed)]
    companions = {name: "" for name in wheels.COMPANIONS if name in install.conda.packages}
    for release in (installed, *newer, *older):
        if release != installed and not _can_move_to(release, facts):
            continue
        for cuda, architectures in wheels.on_conda_forge(release, platform_of(facts)):
            if serves(architectures, cuda, facts, choice.gpus):
                text = f"Install conda-forge's CUDA {cuda[0]} build of PyTorch {release}."
                text += f" The version changes, because its builds of {installed} do not fit." * (release != installed)
                return ordering(facts, text, Order({"torch": release, **companions}, conda_cuda=cuda))
    return None


def _can_move_to(release: str, facts: Facts) -> bool:
    same = (wheel for wheel in wheels.published(platform_of(facts)) if (wheel.torch, wheel.variant) == (release, "cpu"))
    python = facts.install.python_version or ()
    return any(wheel.serves(python, False) and not limits.broken_by(wheel, facts.install) for wheel in same)


def _prerequisites(facts: Facts, choice: Choice, wheel: Wheel) -> list[str]:
    words = []
    if choice.blocked:
        words.append(f"Every build that fits would break an installed package: {limits.told(choice.limits)}.")
        words.append("To fix this environment, upgrade or remove what is in the way, and check again.")
    elif choice.limits:
        words.append(f"Not every build will do here, because {limits.told(choice.limits)}.")
    if choice.newer_driver:
        words.append(
            f"No build that fits runs on this driver: first update it to {_driver_range(facts, choice, wheel)}."
        )
    if choice.other_python:
        python = facts.install.python_version
        words.append(f"No build that fits exists for {f'Python {dotted(python[:2])}' if python else 'this Python'}.")
    elif facts.install.locked:
        words.append("This Python belongs to the system or is read-only, so nothing should be installed into it.")
    return words


def _driver_range(facts: Facts, choice: Choice, wheel: Wheel) -> str:
    oldest = numbers(drivers.minimum(wheel.cuda, facts.machine) or "0")[0] if wheel.cuda else 0
    oldest = max([oldest, *(drivers.first_branch(gpu) or 0 for gpu in choice.gpus)])
    last = min((gpu.last_driver for gpu in choice.gpus if gpu.last_driver), default=None)
    return f"the {last} series, the last that supports this GPU" if last else f"{oldest} or newer"


def _version_change(facts: Facts, choice: Choice, wheel: Wheel) -> list[str]:
    release = build_of(facts).release
    if not release or release == wheel.torch:
        return []
    if choice.limits:
        return [f"The version changes from {release}."]
    if numbers(release) > numbers(wheels.newest_release()):
        date = table("wheels")["as_of"]
        return [f"{release} is newer than gpuwhy's table of {date}: pytorch.org may have a build of it that fits."]
    return [f"The version changes, because no published build of {release} is known to fit."]


def _caveats(facts: Facts, choice: Choice, wheel: Wheel) -> list[str]:
    words = []
    driver = driver_of(facts)
    if wheel.cuda and not choice.gpus:
        served = [series for series, capability in _SERIES.items() if runs_on(wheel.architectures, capability)]
        words.append(f"The GPU is not known: this build serves the {served[0]} to {served[-1]} series.")
    if wheel.cuda and not (driver.version or driver.cuda or choice.newer_driver):
        words.append(f"It needs driver {drivers.minimum(wheel.cuda, facts.machine)} or newer.")
    if not (facts.install.python_version or build_of(facts).release):
        words.append(f"It is made for Python {dotted(wheel.pythons[0])} to {dotted(wheel.pythons[1])}.")
    left_out = [gpu for gpu in gpus_in_play(facts) if spec_of(gpu) not in (None, *choice.gpus)]
    if wheel.cuda and left_out:
        words.append(f"No build serves all your GPUs: this one leaves out {gpu_name(left_out[0])}.")
    if not facts.install.python:
        words.append("Use the environment that failed: `gpuwhy check` there gives the command for that very machine.")
    if facts.machine.hosted:
        words.append("In a notebook cell, put ! before the command, then restart the session.")
    return words


def _nothing_fits(facts: Facts, choice: Choice) -> str:
    gpu, name = (choice.gpus[-1] if choice.gpus else None), gpu_name(first_gpu(facts))
    if gpu and gpu.jetson:
        return "A Jetson needs a build made for its JetPack release: follow NVIDIA's 'PyTorch for Jetson' guide."
    if facts.install.processor == "x86":
        return "PyTorch has no build for a 32-bit Python. Install a 64-bit Python and check again with it."
    if gpu and gpu.capability < (3, 7):
        return capitalised(
            f"no published build since PyTorch 1.10 runs on {name}. Use the CPU or another GPU, or build an old "
            f"PyTorch from source with TORCH_CUDA_ARCH_LIST={dotted(gpu.capability)}."
        )
    served = [wheel for wheel in wheels.published(platform_of(facts)) if wheel.cuda]
    served = [wheel for wheel in served if not gpu or runs_on(wheel.architectures, gpu.capability)]
    if served and facts.machine.glibc:
        return (
            f"The builds that fit need glibc {dotted(min(wheel.glibc for wheel in served))}, and this system has "
            f"{dotted(facts.machine.glibc)}. Use a container with a newer Linux, or conda-forge's pytorch-gpu."
        )
    return (
        f"No build in gpuwhy's table of {table('wheels')['as_of']} runs on {name} under {platform_of(facts)}. "
        "See pytorch.org/get-started/locally for a newer release or a nightly build, or build from source."
    )
