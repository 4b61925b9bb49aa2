from __future__ import annotations

import re

from gpuwhy import shell
from gpuwhy.advice.install.prescription import reinstall
from gpuwhy.derive.build import torch_of
from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import Rule

DOC = """\
PyTorch brings its own cuDNN, cuBLAS and other libraries, and one of them is missing or another copy was loaded \
first. The other copy usually comes from a CUDA Toolkit on LD_LIBRARY_PATH (on Windows, PATH), or from a package \
such as TensorFlow that replaced one of the nvidia-* packages.

Take the toolkit off the path, since PyTorch needs none, or install PyTorch again."""

PATH = "LD_LIBRARY_PATH"
_LIBRARY = re.compile(r"\.so\b|\.dll\b|\.dylib\b|undefined symbol|DLL load|cudnn|cublas", re.IGNORECASE)
_NAMES = {"cudnn": "cuDNN", "cublas": "cuBLAS", "nccl": "NCCL", "nvjitlink": "nvJitLink", "openmp": "OpenMP"}


def is_about_a_library(facts: Facts) -> bool:
    failure = torch_of(facts).failure
    if failure is None or failure.step not in ("import", "libraries"):
        return False
    crashed_with_suspects = failure.how == "crash" and bool(facts.install.foreign_libraries)
    return failure.step == "libraries" or crashed_with_suspects or bool(_LIBRARY.search(failure.message))


def check(facts: Facts) -> Finding | None:
    symptom, failure = facts.symptom("library-clash"), torch_of(facts).failure
    if not symptom and not is_about_a_library(facts):
        return None
    details = symptom.details if symptom else {}
    message = symptom.quote if symptom else failure.message if failure else ""
    library = _NAMES.get(details.get("library", ""), details.get("library"))
    evidence = facts.messages("library-clash") or (message,)
    if details.get("reason") == "duplicate":
        fix = Fix(
            "Install numpy and PyTorch with one installer, both by pip or both by conda, best in a new environment. "
            "KMP_DUPLICATE_LIB_OK only hides the message, and results can then be wrong."
        )
        return Finding(RULE.id, "error", "measured", "Two copies of the OpenMP runtime are loaded.", evidence, fix=fix)
    if details.get("asker") == "other":
        summary = f"{details['file']}, a part of cuDNN, cannot be found."
        return Finding(RULE.id, "error", "measured", summary, evidence, fix=_share_cudnn(details["file"]))
    if details.get("reason") == "missing" or "cannot open shared object" in message:
        summary = f"{details.get('file') or 'A library that PyTorch needs'} cannot be found."
        after = (
            "If it is another package that asks for the file, install that package's build for PyTorch's CUDA version."
        )
        return Finding(RULE.id, "error", "measured", summary, evidence, fix=reinstall(facts).as_fix(facts, after=after))
    summary = (
        f"Another {library} is loaded in place of PyTorch's own."
        if library
        else "A library of PyTorch's fails to load."
    )
    if details.get("built") and details.get("found"):
        summary = f"{library or 'Version'} {details['found']} is loaded, but PyTorch was built for {details['built']}."
    evidence += tuple(f"{folder}, on {PATH}, holds CUDA libraries." for folder in facts.install.foreign_libraries)
    return Finding(RULE.id, "error", "measured", summary, evidence, fix=_remedy(facts))


def _share_cudnn(file: str) -> Fix:
    """PyTorch finds its own copy without help, so reinstalling it changes nothing."""
    folder = r"torch\lib to PATH" if file.endswith(".dll") else f"nvidia/cudnn/lib to {PATH}"
    return Fix(
        "It is usually another package that asks for it, such as CTranslate2 under faster-whisper. That must want the "
        "major version of cuDNN that PyTorch brings, which the command shows: CTranslate2 wants 8 up to 4.4, and 9 "
        f"from 4.5. Then add the environment's site-packages folder {folder} before Python starts.",
        ('python -c "import torch; print(torch.backends.cudnn.version())"',),
    )


def _remedy(facts: Facts) -> Fix:
    setting, foreign = facts.launch.variables.get(PATH), facts.install.foreign_libraries
    if facts.machine.system == "windows":
        before = (
            "Install Microsoft's current Visual C++ Redistributable, and take any CUDA or cuDNN folder off PATH. Else:"
        )
        return reinstall(facts).as_fix(facts, before)
    if setting and foreign:
        kept = ":".join(folder for folder in setting.value.split(":") if folder and folder not in foreign)
        command = shell.set_variable(PATH, kept, "posix") if kept else shell.unset_variable(PATH, "posix")
        return Fix(
            f"Take those folders off {PATH}, here and in your shell's profile. PyTorch needs no toolkit.", (command,)
        )
    if torch_of(facts).failure:  # it failed by itself, with no other copy on the path
        return reinstall(facts).as_fix(facts)
    return Fix(
        f"Try the job without {PATH}. If that fixes it, take the CUDA and cuDNN folders out of it in your profile, or "
        "unload those modules. If not, install PyTorch again: one of its nvidia-* packages was replaced.",
        (shell.unset_variable(PATH, "posix"),),
    )


RULE = Rule(
    "library-conflict",
    "A library that PyTorch needs is missing, or is not its own",
    DOC,
    check,
    rests_on=("library-path",),
)
