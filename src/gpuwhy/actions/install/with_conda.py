"""The plan for conda-forge's build, from conda, mamba or micromamba."""

from __future__ import annotations

import json

from gpuwhy.actions.install import tools
from gpuwhy.actions.install.plan import NoPlanError, Plan, Request, changes_to
from gpuwhy.actions.install.snapshot import CONDAS
from gpuwhy.advice.install import installers


def plan(request: Request) -> Plan:
    (name, *words), before = installers.steps(request.install, request.order)[0], request.before
    step = (tools.program(name), *words, *request.keep, "-y")
    try:
        answer = tools.ask((*step, "--dry-run", "--json")).stdout
    except NoPlanError:
        tools.ask((*step, "--dry-run", "--quiet"))  # which fails in words that a person can read
        raise
    try:
        actions = json.loads(answer).get("actions") or {}
        linked = {row["name"] + CONDAS: f"{row['version']} {row['build_string']}" for row in actions.get("LINK", ())}
        gone = {row["name"] + CONDAS for row in actions.get("UNLINK", ())} - set(linked)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise NoPlanError(f"{name} did not report what it would install.") from error
    changes = {**dict.fromkeys(gone), **changes_to(linked.items(), before)}
    return Plan(changes, (step,), rewritten=(before.site.prefix / "conda-meta" / "history",))
