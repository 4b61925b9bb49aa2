"""The plan for a Poetry project: a source for torch in pyproject.toml, then `poetry lock` and `poetry install`."""

from __future__ import annotations

import os
import re
from typing import Any

from gpuwhy.actions.install import tools
from gpuwhy.actions.install.plan import NoPlanError, Plan, Request, changes_to
from gpuwhy.actions.install.project import (
    Project,
    add_table,
    find,
    index_for,
    inline,
    key_of,
    parsed,
    rows,
    table_at,
    wanted_by,
)
from gpuwhy.knowledge import libraries, numbers

_OPERATION = re.compile(
    r"^ *[-•] (Installing|Updating|Downgrading|Removing) (\S+) \((?:.* -> )?([^\s)]+)[^)]*\)$", re.M
)


def plan(request: Request) -> Plan:
    project, poetry, prefix = Project(request, "poetry.lock"), tools.program("poetry"), request.before.site.prefix
    # Poetry takes the active environment, unless conda's base is active or its own list names one for the project.
    environ = tools.environment(
        "CONDA_DEFAULT_ENV", VIRTUAL_ENV=str(prefix), POETRY_VIRTUALENVS_PATH=str(request.scratch / "environments")
    )
    chosen = tools.ask((poetry, "env", "info", "--path"), project.folder, environ).stdout.strip()
    if os.path.realpath(chosen) != os.path.realpath(prefix):
        raise NoPlanError(f"Poetry would change {chosen}, and not {prefix}.")
    version = tools.ask((poetry, "--version"), project.folder, environ).stdout.rpartition("version")[2]
    groups = {"main", *(_require(project, request, name, wanted) for name, wanted in wanted_by(request).items())}
    lock = (poetry, "lock", "--no-interaction", *(("--no-update",) if numbers(version) < (2,) else ()))
    extras = [f"--extras={extra}" for extra in _installed_extras(project, request)]
    install = (poetry, "install", "--no-interaction", "--no-root", f"--only={','.join(sorted(groups))}", *extras)
    likeness = project.likeness()
    tools.ask(lock, likeness, environ)
    operations = _OPERATION.findall(tools.ask((*install, "--dry-run"), likeness, environ).stdout)
    changes = changes_to(((name, new) for verb, name, new in operations if verb != "Removing"), request.before)
    changes.update((name, None) for verb, name, _ in operations if verb == "Removing")
    others = project.lock_changes(likeness, changes)
    return Plan(changes, (lock, install), project.folder, environ, project.edited(), (project.lock,), others)


def _require(project: Project, request: Request, name: str, version: str) -> str:
    """Returns the group that names the package."""
    document = project.document
    standard = {"main": [find(document, "project", "dependencies")]}
    standard["main"] += find(document, "project", "optional-dependencies").values()
    standard.update((group, [entries]) for group, entries in find(document, "dependency-groups").items())
    named = [group for group, lists in standard.items() if [one for one in lists if project.admit(one, name, version)]]
    tables = {group: find(document, *_path_of(group)) for group in ("main", *find(document, "tool", "poetry", "group"))}
    group = next((group for group, table in tables.items() if key_of(table, name)), named[0] if named else "main")
    key, only_here = key_of(tables.get(group, {}), name), libraries.is_library(name)
    if not (key or named) and "dependencies" in find(document, "project"):
        document["project"]["dependencies"].append(f"{name}; {project.here}" if only_here else name)
    table = table_at(document, *_path_of(group))
    old = _constraints(table[key].unwrap()) if key else [] if only_here else [{"version": "*"}]
    kept = {field: old[0][field] for field in ("optional", "extras") if old and field in old[0]}
    new = {"version": version or "*", **kept}
    if not request.order.variant:
        table[key or name] = inline(new)
        return group
    others = [
        {**one, "markers": project.but_not_here(one.get("markers"))}
        if project.may_hold_here(one.get("markers"))
        else one
        for one in old
        if one.get("markers") != project.here
    ]
    table[key or name] = rows([{**new, "source": _source(project, request), "markers": project.here}, *others])
    return group


def _path_of(group: str) -> tuple[str, ...]:
    return ("tool", "poetry", *(() if group == "main" else ("group", group)), "dependencies")


def _constraints(value: Any) -> list[dict[str, Any]]:
    return value if isinstance(value, list) else [value if isinstance(value, dict) else {"version": value}]


def _source(project: Project, request: Request) -> str:
    url = index_for(request)
    known = {source["name"]: source.get("url", "") for source in find(project.document, "tool", "poetry", "source")}
    name = next((name for name in known if known[name].rstrip("/") == url), None)
    if name is None:
        name = f"pytorch-{request.order.variant}"
        name += "-2" * (name in known)
        values = {"name": name, "url": url, "priority": "explicit"}
        add_table(table_at(project.document, "tool", "poetry"), "source", values)
    return str(name)


def _installed_extras(project: Project, request: Request) -> list[str]:
    """Poetry 1 removes the packages of the extras that it is not told of."""
    extras = {
        **find(project.document, "tool", "poetry", "extras"),
        **find(project.document, "project", "optional-dependencies"),
    }
    installed = request.before.records
    return [extra for extra, entries in extras.items() if all(one.name in installed for _, one in parsed(entries))]
