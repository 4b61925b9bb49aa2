from __future__ import annotations

from dataclasses import replace

from gpuwhy import shell
from gpuwhy.derive.access import nothing_to_install_for
from gpuwhy.derive.build import build_of, torch_of
from gpuwhy.derive.compatibility import needs_other_build
from gpuwhy.derive.gpus import first_gpu, gpu_name
from gpuwhy.facts import Facts
from gpuwhy.facts.install import Environment, Install
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import Rule

DOC = """\
This Python lacks a working PyTorch, but another environment or Jupyter kernel on this machine has a build that \
fits, judging by its files. Activate it, or choose it in the IDE or notebook."""

KINDS = {"conda": "conda environment", "venv": "virtual environment", "python": "Python"}


def check(facts: Facts) -> Finding | None:
    failure = torch_of(facts).failure
    broken = facts.install.torch_missing or needs_other_build(facts) or (failure and failure.step == "import")
    if not broken or not facts.machine.nvidia or nothing_to_install_for(facts) or facts.install.shadow:
        return None
    working = [other for other in facts.install.others if fits(other, facts)]
    if not working:
        return None
    best = working[0]
    summary = f"The {describe(best)} has PyTorch {best.torch.version}, which fits {gpu_name(first_gpu(facts))}."
    evidence = (best.python, *(f"So does the {describe(other)}." for other in working[1:4]))
    text = "If that is the one you meant, use it and install nothing."
    if best.kernel:
        text += f" In a notebook, choose the kernel '{best.kernel}'."
    fix = Fix(text, (_activate(best, facts),), alternatives=("In an IDE, choose its Python as the interpreter.",))
    return Finding(RULE.id, "warning", "likely", summary, evidence, fix=fix, data={"python": best.python})


def fits(other: Environment, facts: Facts) -> bool:
    there = replace(facts, install=Install(torch=other.torch, processor=facts.install.processor), symptoms=())
    return build_of(there).kind == "cuda" and not needs_other_build(there)


def describe(other: Environment) -> str:
    return f"{KINDS[other.kind]} '{other.name}'" + (f" (the Jupyter kernel '{other.kernel}')" if other.kernel else "")


def _activate(other: Environment, facts: Facts) -> str:
    syntax = shell.shell_of(facts.machine)
    if other.kind == "conda":
        program = facts.install.conda.program if facts.install.conda else "conda"
        return shell.command((program, "activate", other.prefix), syntax)
    if other.kind != "venv":
        return shell.command(("gpuwhy", "check", "--python", other.python), syntax)
    if syntax == "posix":
        scripts = "Scripts" if facts.machine.system == "windows" else "bin"
        return shell.command((".", f"{other.prefix}/{scripts}/activate"), syntax)
    return shell.command((f"{other.prefix}\\Scripts\\{'activate.bat' if syntax == 'cmd' else 'Activate.ps1'}",), syntax)


RULE = Rule("wrong-environment", "Another environment has the working build", DOC, check)
