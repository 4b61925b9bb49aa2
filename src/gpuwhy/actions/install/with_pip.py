"""The plan for an environment that no project manages, from pip or `uv pip`."""

from __future__ import annotations

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from gpuwhy.actions.install import tools
from gpuwhy.actions.install.plan import NoPlanError, Plan, Request, changes_to
from gpuwhy.actions.install.snapshot import CONDAS
from gpuwhy.advice.install import installers
from gpuwhy.advice.install.installers import Step
from gpuwhy.facts.install import Install
from gpuwhy.knowledge import dotted, numbers

_BUNDLED = (
    "import ensurepip, glob, os; "
    "print(*glob.glob(os.path.join(glob.escape(ensurepip.__path__[0]), '_bundled', 'pip-*.whl'))[:1])"
)


@dataclass(frozen=True)
class Pip:
    install: Step  # the command, up to the packages
    is_uv: bool = False

    def command(self, words: Step, variant: str | None, mirror: str | None) -> Step:
        return (*self.install, *words, *installers.index_words(variant, mirror, self.is_uv))


def plan(request: Request) -> Plan:
    install, order, before = request.install, request.order, request.before
    pip = pip_for(install, request.scratch)
    step = pip.command((*order.pins, *request.keep), order.variant, install.index)
    if pip.is_uv:
        changes = changes_to(added_by_uv(tools.ask((*step, "--dry-run")).stderr), before)
    else:
        changes = changes_to(_added_by_pip(step, request.scratch / "report.json"), before)
    owned = installers.owned_by_conda(install, order)
    if not (install.conda and owned):
        return Plan(changes, (step,))
    # pip would overwrite conda's files, and conda would bring them back.
    _, *removal = installers.conda(install, install.conda, "remove", "-y", "--force", *owned)
    changes.update(dict.fromkeys(name + CONDAS for name in owned))
    steps = ((tools.program(install.conda.program), *removal), step)
    return Plan(changes, steps, rewritten=(before.site.prefix / "conda-meta" / "history",))


def added_by_uv(output: str) -> list[tuple[str, str]]:
    return re.findall(r"^ \+ ([\w.-]+)==(\S+)", output, re.MULTILINE)


def _added_by_pip(step: Step, report: Path) -> list[tuple[str, str]]:
    tools.ask((*step, "--dry-run", "--quiet", "--report", str(report)))
    try:
        return [
            (row["metadata"]["name"], row["metadata"]["version"]) for row in json.loads(report.read_bytes())["install"]
        ]
    except (OSError, ValueError, LookupError) as error:
        raise NoPlanError("pip did not report what it would install.") from error


def pip_for(install: Install, scratch: Path) -> Pip:
    """Where the environment has no pip that will do, one is borrowed. None is installed into it."""
    python = install.python or "python"
    if installers.uses_uv(install) or (not install.has_pip and shutil.which("uv")):
        return Pip((tools.program("uv"), "pip", "install", "--python", python), is_uv=True)
    pip: Step = (python, "-m", "pip")
    version = install.pip_version
    if not install.has_pip:
        wheel = _bundled(python)
        pip, version = (python, os.path.join(wheel, "pip")), numbers(Path(wheel).name.partition("-")[2])
    _refuse_other_places(pip)
    if version and version < installers.OLDEST_PIP:
        newer = scratch / "pip"
        if not newer.exists():
            wanted = f"pip>={dotted(installers.OLDEST_PIP)}"
            tools.ask((*pip, "install", "--quiet", "--no-user", "--no-compile", "--target", str(newer), wanted))
        return Pip((python, str(newer / "pip"), "install"))
    return Pip((*pip, "install"))


def _bundled(python: str) -> str:
    try:
        wheel = tools.ask((python, "-I", "-c", _BUNDLED)).stdout.strip()
    except NoPlanError:
        wheel = ""
    if not wheel:
        raise NoPlanError(f"{python} has no pip, and uv is not on the PATH. Install one of them first.")
    return wheel


def _refuse_other_places(pip: Step) -> None:
    settings = tools.ask((*pip, "config", "list")).stdout
    found = re.findall(r"^(?:global|install|:env:)\.(?:target|prefix|root|python)='.+", settings, re.MULTILINE)
    if found:
        raise NoPlanError("pip is set to install somewhere else than into this environment:", found)
