"""What is likely where a text shows a failure and no certain cause.

Each guess supplies the one fact that is missing, and the ordinary rules judge the result. Whatever they then find is
marked as likely, and says what was assumed.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Callable, NamedTuple

from gpuwhy.derive.build import build_of, torch_of
from gpuwhy.derive.gpus import cuda_failed, cuda_started, no_nvidia, shows_cuda_build
from gpuwhy.facts import Facts
from gpuwhy.facts.install import Torch
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.facts.machine import Gpu
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.knowledge import table, wheels
from gpuwhy.knowledge.gpus import spec_of
from gpuwhy.parse import install
from gpuwhy.parse.facts import quotes_of
from gpuwhy.parse.hosting import shows_a_request
from gpuwhy.parse.paste import Paste
from gpuwhy.report import Finding
from gpuwhy.rules import judge
from gpuwhy.rules.install import companion_mismatch

_PLAIN_INSTALL = r"pip3? install (?:-\S{1,20} )?torch\b"
_UNUSED = (
    r"gpu (?:is |was )?(?:not|isn't|never) (?:being )?(?:used|utili)|(?:not using|instead of) (?:the |my )?gpu"
    r"|\b(?:runs|running|starts|trains) on (?:the )?cpu"
)
_PRESENT = (
    r"(?<!no\s)(?<!if\s)\b(?:cuda|gpu) is (?:available|present|idle)|\b(?:has|have|sees) (?:an?|the) (?:working )?gpu"
)


class Guess(NamedTuple):
    facts: Facts
    assumption: str
    fatal: bool = True


def likely_findings(facts: Facts, paste: Paste) -> tuple[Finding, ...]:
    for guess in filter(None, (make(facts, paste) for make in _GUESSES)):
        if build_of(guess.facts).kind == "cpu" and shows_cuda_build(facts):
            continue
        findings, _ = judge(replace(guess.facts, quotes=quotes_of(paste)))
        likely = tuple(
            replace(
                finding,
                severity=finding.severity if guess.fatal else "warning",
                confidence="likely",
                evidence=(*finding.evidence, guess.assumption),
            )
            for finding in findings
            if finding.is_problem
        )
        if likely:
            return likely
    return ()


def _with_build(facts: Facts, build: Torch) -> Facts:
    torch = replace(torch_of(facts), cuda=build.cuda, cuda_built=build.cuda_built)
    return replace(facts, install=replace(facts.install, torch=torch))


def _with_symptom(facts: Facts, symptom: Symptom) -> Facts:
    return replace(facts, symptoms=(symptom, *facts.symptoms))


def _line(paste: Paste, pattern: str) -> str | None:
    return paste.excerpt(*match.span()) if (match := paste.find(pattern)) else None


def _build_is_open(facts: Facts) -> bool:
    return not build_of(facts).kind and (cuda_failed(facts) or facts.symptom("no-kernel-image") is not None)


def _one_gpu(facts: Facts, paste: Paste) -> Guess | None:
    """A script from a larger machine hides the only GPU of this one."""
    accelerate, on_cpu = facts.launch.accelerate, facts.symptom("on-cpu")
    setting = (accelerate and accelerate.gpu_ids) or facts.launch.variables.get(VISIBLE_DEVICES)
    failed = cuda_failed(facts) or (on_cpu and not on_cpu.details.get("gpu_available"))
    if not setting or not re.match(r"[1-9]", setting.value) or facts.machine.gpu_count or not failed:
        return None
    if len([gpu for gpu in facts.machine.nvidia if gpu.index is not None]) > 1:
        return None
    assumption = "This assumes that the machine has only one GPU; `nvidia-smi -L` lists them."
    return Guess(replace(facts, machine=replace(facts.machine, gpu_count=1)), assumption)


def _as_installed(facts: Facts, paste: Paste) -> Guess | None:
    build = install.build_asked_for(paste) if _build_is_open(facts) else None
    if not build:
        return None
    return Guess(_with_build(facts, build), "This assumes that the installation command took effect.")


def _as_hinted(facts: Facts, paste: Paste) -> Guess | None:
    complaint = _build_is_open(facts) or (not build_of(facts).kind and paste.find(_UNUSED))
    build = install.build_hinted_at(paste) if complaint else None
    if not build:
        return None
    return Guess(_with_build(facts, build), "This assumes that these words describe the build that ran.")


def _from_pypi(facts: Facts, paste: Paste) -> Guess | None:
    """pip lists a wheel from PyPI without its tag."""
    version = build_of(facts).version
    if not _build_is_open(facts) or paste.has("conda install"):
        return None
    unexplained = facts.machine.nvidia and cuda_failed(facts)
    if facts.machine.system == "windows" and (version or unexplained or paste.find(_PLAIN_INSTALL)):
        assumption = "This assumes a plain `pip install torch`, which on Windows has no CUDA."
        return Guess(_with_build(facts, Torch(cuda_built=False)), assumption)
    cuda = next((wheels.cuda_of(row["pypi"]) for row in table("wheels")["releases"] if version in row["torch"]), None)
    if not cuda or facts.machine.system in ("macos", "windows") or facts.machine.processor == "aarch64":
        return None
    return Guess(_with_build(facts, Torch(cuda=cuda, cuda_built=True)), "This assumes PyPI's build for Linux.")


def _no_nvml(facts: Facts, paste: Paste) -> Guess | None:
    quote = _line(paste, r"can't initialize nvml")
    if not quote or not cuda_failed(facts) or (facts.machine.driver.version and not facts.machine.container):
        return None
    symptom = Symptom("no-driver", quote, {"by": "library"})
    return Guess(_with_symptom(facts, symptom), "This assumes that NVML fails because no driver is within reach.")


def _inside_container(facts: Facts, paste: Paste) -> Guess | None:
    """The text shows the host's driver, and that nvidia-smi is missing somewhere."""
    if not facts.symptom("no-driver") or facts.machine.container_gpus is not False:
        return None
    torch = replace(torch_of(facts), cuda_available=False)
    assumption = "This assumes that it is in the container that nvidia-smi is missing."
    return Guess(replace(facts, install=replace(facts.install, torch=torch)), assumption)


def _unasked_container(facts: Facts, paste: Paste) -> Guess | None:
    machine = facts.machine
    if not (machine.container and machine.container_gpus is None and cuda_failed(facts)) or shows_a_request(paste):
        return None
    assumption = "This assumes that the container was started without a GPU: nvidia-smi then fails inside it."
    return Guess(replace(facts, machine=replace(machine, container_gpus=False)), assumption)


def _listed_companion(facts: Facts, paste: Paste) -> Guess | None:
    """A list shows versions that clash. That counts unless the text shows PyTorch at work and no frame of theirs."""
    clash = next(iter(companion_mismatch.clashes_of(facts)), None)
    if not clash or cuda_failed(facts):
        return None
    fails = paste.find(rf"packages[/\\]{clash.package}[/\\]|error:.{{0,120}}{clash.package}")
    if not fails and (cuda_started(facts) or facts.logs.steps):
        return None
    quote = paste.excerpt(*fails.span()) if fails else paste.quotes["packages"][0]
    symptom = Symptom("companion-mismatch", quote, {"package": clash.package})
    return Guess(_with_symptom(facts, symptom), f"This assumes that the job uses {clash.package}.", fatal=bool(fails))


def _no_code_for_gpu(facts: Facts, paste: Paste) -> Guess | None:
    """Before torch warned of it, a GPU newer than the build failed inside cuDNN, cuBLAS or the compiler."""
    cuda, gpus = build_of(facts).cuda, [gpu for gpu in map(spec_of, facts.machine.nvidia) if gpu]
    if not cuda or not any(cuda < gpu.first_cuda for gpu in gpus):
        return None
    quote = _line(paste, r"cu(?:dnn|blas)_status_(?:execution_failed|mapping_error|not_supported)|gpu[\s-]architecture")
    assumption = "This assumes that the error comes from the GPU being newer than the build's CUDA."
    return Guess(_with_symptom(facts, Symptom("no-kernel-image", quote)), assumption) if quote else None


def _foreign_library(facts: Facts, paste: Paste) -> Guess | None:
    failed = r"(cudnn|cublas)_status_(?:invalid_value|not_supported|not_initialized)"
    error = paste.find(failed) if facts.install.foreign_libraries else None
    if not error:
        return None
    symptom = Symptom("library-clash", paste.excerpt(*error.span()), {"library": error[1], "reason": "version"})
    return Guess(_with_symptom(facts, symptom), "This assumes that the library on LD_LIBRARY_PATH is the one loaded.")


def _trainer(facts: Facts, paste: Paste) -> Guess | None:
    symptom = facts.symptom("data-parallel")
    if not symptom or paste.find(
        r"= (?:torch\.)?(?:nn\.)?dataparallel\(|device_ids = \[|\s--\w{0,9}gpus?(?:_ids)?[\s=]\d"
    ):
        return None
    chosen = replace(symptom, details={**symptom.details, "by": "trainer"})
    return Guess(_with_symptom(facts, chosen), "This assumes that the job did not ask for DataParallel itself.")


def _fell_back(facts: Facts, paste: Paste) -> Guess | None:
    """A job says that it runs on the CPU, and the rest of the text says whether there is a GPU."""
    symptom, machine = facts.symptom("on-cpu"), facts.machine
    unasked = machine.container_gpus is False or (machine.slurm and machine.slurm.gpus_granted == 0)
    if symptom and (unasked or no_nvidia(facts)):
        wanted = Symptom("no-devices", symptom.quote, {"by": "framework"})
        return Guess(_with_symptom(facts, wanted), "This assumes that the job looked for CUDA and fell back.")
    if not symptom or machine.gpus or not (paste.find(_UNUSED) or paste.find(_PRESENT)):
        return None
    return Guess(replace(facts, machine=replace(machine, gpus=(Gpu(),))), "This assumes that the GPU is NVIDIA's.")


def _image_extension(facts: Facts, paste: Paste) -> Guess | None:
    """torchvision only warns and carries on, so this counts only where the text shows nothing else."""
    quote = _line(
        paste, r"failed to load image python extension:.{0,300}?(?:undefined symbol|symbol not found|winerror 127)"
    )
    if not quote or facts.logs.steps or paste.has("traceback"):
        return None
    symptom = Symptom("companion-mismatch", quote, {"package": "torchvision", "reason": "version"})
    return Guess(_with_symptom(facts, symptom), "Only torchvision.io is known to be affected.", fatal=False)


_GUESSES: tuple[Callable[[Facts, Paste], Guess | None], ...] = (
    _one_gpu,
    _as_installed,
    _as_hinted,
    _from_pypi,
    _no_nvml,
    _inside_container,
    _no_code_for_gpu,
    _foreign_library,
    _trainer,
    _fell_back,
    _unasked_container,
    _listed_companion,
    _image_extension,
)
