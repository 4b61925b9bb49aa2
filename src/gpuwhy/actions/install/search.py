"""Finding a plan that installs a build which fits, and breaks no other package."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

from gpuwhy.actions.dialogue import Dialogue
from gpuwhy.actions.install import with_conda, with_pip, with_pixi, with_poetry, with_uv
from gpuwhy.actions.install.plan import NoPlanError, Plan, Request, broken_by, is_same, without_shared_files
from gpuwhy.actions.install.snapshot import CONDAS, Snapshot
from gpuwhy.advice.install import installers
from gpuwhy.advice.install.installers import Order
from gpuwhy.facts import Facts
from gpuwhy.facts.install import Limit
from gpuwhy.knowledge import dotted, libraries, numbers
from gpuwhy.report import Finding
from gpuwhy.rules.fixable import installation

_PROJECTS = {"uv-project": with_uv.plan, "poetry": with_poetry.plan, "pixi": with_pixi.plan}
_MOST_RELEASES = 3  # pip may download each to read its requirements


@dataclass(frozen=True)
class Found:
    text: str
    plan: Plan


def search(facts: Facts, findings: Sequence[Finding], before: Snapshot, scratch: Path, dialogue: Dialogue) -> Found:
    """A release that is refused is ruled out, and the next best is tried."""
    tried: list[Order] = []
    holders: set[str] = set()
    while len(tried) < _MOST_RELEASES:
        offer = installation(facts, findings)
        if not (offer and offer.order) or offer.order in tried:
            break
        tried.append(offer.order)
        try:
            plan, broken = _keeping(Request(facts.install, offer.order, before, scratch))
        except NoPlanError:
            if not holders:
                raise
            break
        if not broken:
            return Found(offer.text, plan)
        rows = [f"{limit}, {_fate(limit, plan)}" for limit in broken]
        dialogue.say(f"Refused: {' '.join(offer.order.pins)} would break what is installed.", rows)
        holders.update(limit.package for limit in broken)
        release = dotted(numbers(offer.order.versions.get("torch", ""))[:2])
        ruled_out = Limit(broken[0].package, "torch", f"!={release or 0}.*", f"to keep its {broken[0].name}")
        facts = replace(facts, install=replace(facts.install, limits=(*facts.install.limits, ruled_out)))
    text = f"No way was found that keeps {', '.join(sorted(holders))} working. Upgrade or remove what is in the way"
    if not (tried[0].variant and "torch" in tried[0].versions):
        raise NoPlanError(f"{text}, and try again.")
    fresh = dialogue.spelled(installers.fresh_steps(facts, tried[0], None))
    raise NoPlanError(f"{text} and try again, or make a new environment:", fresh)


def _keeping(request: Request) -> tuple[Plan, list[Limit]]:
    """The installer's own plan, or if that breaks a requirement, the one that it makes when it is told of it."""
    plan = _resolved(request)
    broken = broken_by(plan.changes, request.before, request.install.project)
    keep = {limit.name + limit.specifier for limit in broken if limit.specifier and limit.name not in libraries.FAMILY}
    if keep and not request.install.project:
        with suppress(NoPlanError):
            other = _resolved(replace(request, keep=tuple(sorted(keep))))
            if not broken_by(other.changes, request.before, None):
                return other, []
    return plan, broken


def _resolved(request: Request) -> Plan:
    install, order, before = request.install, request.order, request.before
    resolve = _PROJECTS.get(install.installer or "", with_conda.plan if order.conda_cuda else with_pip.plan)
    plan = without_shared_files(resolve(request), request)
    for name in order.versions if order.variant else ():
        version = plan.changes.get(name, before.version_of(name))
        if not is_same(version, order.tagged(name)):
            raise NoPlanError(
                f"The installer would leave {name} at {version or 'nothing'}, and not install {order.tagged(name)}."
            )
    if not plan.changes:
        raise NoPlanError("The installer would change no package.")
    for key in plan.changes:
        if key in before.packages and not (key.endswith(CONDAS) or before.is_borrowed(key) or before.files_of(key)):
            raise NoPlanError(f"{key} was installed without a list of its files, so it could not be put back.")
    return plan


def _fate(limit: Limit, plan: Plan) -> str:
    version = plan.changes.get(limit.name) or plan.changes.get(limit.name + CONDAS)
    return f"and would get {version.split()[0]}" if version else "which would have to go"
