"""The plan for a uv project: a source for torch in pyproject.toml, then `uv lock` and `uv sync`."""

from __future__ import annotations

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
from gpuwhy.actions.install.with_pip import added_by_uv
from gpuwhy.advice.install.installers import Step
from gpuwhy.collect.files import text_of
from gpuwhy.knowledge import libraries

_LISTS = {"extra": ("project", "optional-dependencies"), "group": ("dependency-groups",)}
_LOCAL = re.compile(r'^name = "(.+)"\s+(?:version = .+\s+)?source = \{ (?:editable|directory|virtual) ', re.MULTILINE)


def plan(request: Request) -> Plan:
    project, order, uv = Project(request, "uv.lock"), request.order, tools.program("uv")
    kind = next((kind for kind in _LISTS for source in _sources(project, "torch") if kind in source), None)
    if kind and order.variant:
        chosen, moves = _as_a_choice(project, request, kind), []
    else:
        chosen = _for_this_machine(project, request)
        moves = [f"--upgrade-package={name}=={version}" for name, version in order.versions.items() if version]
    if "workspace" in find(project.document, "tool", "uv"):
        chosen += ("--all-packages",)
    # With any other Python, uv would make the environment anew.
    python = ("--python", request.install.python or "python")
    own = [f"--no-install-package={name}" for name in _LOCAL.findall(text_of(project.lock))]
    lock = (uv, "lock", *python, *moves)
    sync = (uv, "sync", *python, "--frozen", "--inexact", "--no-default-groups", *chosen, *own)
    environ = tools.environment(
        *("UV_FROZEN", "UV_LOCKED", "UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY", "VIRTUAL_ENV"),
        UV_PROJECT_ENVIRONMENT=str(request.before.site.prefix),
    )
    likeness = project.likeness()
    tools.ask(lock, likeness, environ)
    changes = changes_to(added_by_uv(tools.ask((*sync, "--dry-run"), likeness, environ).stderr), request.before)
    advice = f"From now on, give `uv sync` and `uv run` the option `{chosen[0]}`." if kind and order.variant else ""
    others = project.lock_changes(likeness, changes)
    return Plan(changes, (lock, sync), project.folder, environ, project.edited(), (project.lock,), others, (), advice)


def _for_this_machine(project: Project, request: Request) -> Step:
    """Returns the options that select the extras and groups in which the project names torch."""
    document, chosen = project.document, set()
    for name, version in wanted_by(request).items():
        always = project.admit(find(document, "project", "dependencies"), name, version)
        lists = [
            (f"--{kind}={key}", entries)
            for kind, path in _LISTS.items()
            for key, entries in find(document, *path).items()
        ]
        lists.append(("--group=dev", find(document, "tool", "uv", "dev-dependencies")))
        options = [option for option, entries in lists if project.admit(entries, name, version)]
        if options and not always:
            chosen.add(max(options, key=lambda option: _share_installed(dict(reversed(lists))[option], request)))
        elif not always and not _is_named_by_a_member(project, name):
            if "project" not in document:
                raise NoPlanError(f"No member of this workspace names {name}. Add it to the one that uses it.")
            only_here = f"; {project.here}" if libraries.is_library(name) else ""
            document["project"].setdefault("dependencies", []).append(name + only_here)
        if request.order.variant:
            others = [
                {**source, "marker": project.but_not_here(source.get("marker"))}
                if project.may_hold_here(source.get("marker"))
                else source
                for source in _sources(project, name)
                if source.get("marker") != project.here
            ]
            _set_sources(project, name, [{"index": _index(project, request), "marker": project.here}, *others])
    return tuple(sorted(chosen))


def _as_a_choice(project: Project, request: Request, kind: str) -> Step:
    """The project has an extra or a group for each build. It gets one more, unless one is for this build already."""
    index, lists = _index(project, request), table_at(project.document, *_LISTS[kind])
    choices = {source[kind]: source.get("index") for source in _sources(project, "torch") if kind in source}
    choice = next((choice for choice in choices if choices[choice] == index), None)
    if choice is None:
        choice = _unused(str(request.order.variant).replace(".", ""), lists)
        model = max(choices, key=lambda other: _share_installed(lists.get(other, ()), request))
        kept = parsed(lists.get(model, ()))
        lists[choice] = [str(lists[model][position]) for position, one in kept if not libraries.is_library(one.name)]
        _add_conflict(project, kind, choice, list(choices))
    for name, version in wanted_by(request).items():
        entries = lists[choice]
        is_routed = any((one.get(kind), one.get("index")) == (choice, index) for one in _sources(project, name))
        if is_routed and (not version or version in project.locked.get(name, ())):
            continue
        for position, requirement in reversed(parsed(entries)):
            if requirement.name == name:
                del entries[position]
        entries.append(f"{name}=={version.partition('+')[0]}" if version else f"{name}; {project.here}")
        if not is_routed:
            others = [source for source in _sources(project, name) if source.get(kind) != choice]
            _set_sources(project, name, [*others, {"index": index, kind: choice}])
    return (f"--{kind}={choice}",)


def _add_conflict(project: Project, kind: str, choice: str, others: list[str]) -> None:
    sets = table_at(project.document, "tool", "uv").setdefault("conflicts", [])
    whole = next((one for one in sets if set(others) <= {member.get(kind) for member in one}), None)
    if whole is None:
        sets.extend([inline({kind: other}), inline({kind: choice})] for other in others)
    else:
        whole.append(inline({kind: choice}))


def _share_installed(requirements: Any, request: Request) -> float:
    """Nothing records which extras an environment was made with."""
    names = [requirement.name for _, requirement in parsed(requirements)]
    return sum(name in request.before.records for name in names) / max(1, len(names))


def _is_named_by_a_member(project: Project, name: str) -> bool:
    """The sources of a workspace's root hold for its members."""
    members = find(project.document, "tool", "uv", "workspace", "members")
    manifests = (path for pattern in members for path in project.folder.glob(f"{pattern}/pyproject.toml"))
    return any(re.search(rf"""["']{name}(?![\w.-])""", text_of(path)) for path in manifests)


def _sources(project: Project, name: str) -> list[dict[str, Any]]:
    table = find(project.document, "tool", "uv", "sources")
    key = key_of(table, name)
    found = table[key].unwrap() if key else []
    return found if isinstance(found, list) else [found]


def _set_sources(project: Project, name: str, sources: list[dict[str, Any]]) -> None:
    table = table_at(project.document, "tool", "uv", "sources")
    table[key_of(table, name) or name] = rows(sources)


def _index(project: Project, request: Request) -> str:
    """The name of the build's index, which is added if the project has none for it."""
    url = index_for(request)
    known = {index["name"]: index["url"] for index in find(project.document, "tool", "uv", "index") if "name" in index}
    name = next((name for name in known if known[name].rstrip("/") == url), None)
    if name is None:
        name = _unused(f"pytorch-{request.order.variant}", known)
        # Without `explicit`, uv would take every other package from PyTorch's index too, in whatever old version.
        add_table(table_at(project.document, "tool", "uv"), "index", {"name": name, "url": url, "explicit": True})
    return str(name)


def _unused(name: str, taken: Any) -> str:
    return name if name not in taken else _unused(f"{name}-2", taken)
