"""The plan for a pixi workspace: CUDA declared in its manifest, then `pixi lock` and `pixi install`."""

from __future__ import annotations

import json
import sys
from typing import Any

from packaging.utils import canonicalize_name

from gpuwhy.actions.install import tools
from gpuwhy.actions.install.plan import NoPlanError, Plan, Request, changes_to
from gpuwhy.actions.install.project import Project, find, index_for, inline, table_at, wanted_by
from gpuwhy.actions.install.snapshot import CONDAS
from gpuwhy.advice.install import installers
from gpuwhy.collect.files import text_of
from gpuwhy.collect.installer import pixi_workspace

_NOTES = ("pixi", ".pixi-environment-fingerprint")  # by which pixi decides that an environment is up to date
_KINDS = ("dependencies", "pypi-dependencies")
_PLATFORMS = {
    ("linux", "x86_64"): "linux-64",
    ("linux", "aarch64"): "linux-aarch64",
    ("win32", "x86_64"): "win-64",
    ("darwin", "x86_64"): "osx-64",
    ("darwin", "aarch64"): "osx-arm64",
}


def plan(request: Request) -> Plan:
    project, pixi, before = Project(request, "pixi.lock"), tools.program("pixi"), request.before
    workspace, platform = (
        pixi_workspace(before.site.prefix),
        _PLATFORMS.get((sys.platform, request.install.processor or "")),
    )
    if not (workspace and platform):
        raise NoPlanError("It is not known which of pixi's environments and platforms this is.")
    root = project.document if project.file.name == "pixi.toml" else table_at(project.document, "tool", "pixi")
    feature = _feature_with_torch(root, workspace[1])
    if request.order.conda_cuda:
        _from_conda_forge(root, feature, platform, request)
    else:
        _from_an_index(project, feature, platform, request)
    environ = tools.environment("PIXI_FROZEN", "PIXI_LOCKED", "PIXI_NO_INSTALL")
    manifest, selected = f"--manifest-path={project.file.name}", f"--environment={workspace[1]}"
    lock, likeness = (pixi, "lock", manifest), project.likeness()
    tools.ask(lock, likeness, environ)
    listing = tools.ask((pixi, "list", manifest, selected, "--frozen", "--no-install", "--json"), likeness, environ)
    locked = _packages(listing.stdout)
    changes = changes_to(((key, version) for key, version in locked.items() if version), before)
    for key, package in before.packages.items():
        if key not in locked and (key.endswith(CONDAS) or "pixi" in text_of(package.record / "INSTALLER")):
            changes[key] = None
    rewritten = (project.lock, *(before.site.prefix / "conda-meta" / name for name in _NOTES))
    steps = (lock, (pixi, "install", manifest, selected, "--locked"))
    return Plan(changes, steps, project.folder, environ, project.edited(), rewritten)


def _packages(listing: str) -> dict[str, str | None]:
    try:
        rows = json.loads(listing)
        condas = {row["name"] + CONDAS: f"{row['version']} {row['build']}" for row in rows if row["kind"] == "conda"}
        return {**condas, **{canonicalize_name(row["name"]): row["version"] for row in rows if row["kind"] != "conda"}}
    except (ValueError, LookupError, TypeError) as error:
        raise NoPlanError("pixi did not report what it would install.") from error


def _feature_with_torch(root: Any, environment: str) -> Any:
    """The environment's own feature that names it, so that the others stay as they are. Else the default one."""
    said = find(root, "environments", environment)
    features = [find(root, "feature", name) for name in (said if isinstance(said, list) else find(said, "features"))]

    def names_torch(feature: Any) -> bool:
        tables = (find(part, kind) for part in (feature, *find(feature, "target").values()) for kind in _KINDS)
        return any(name in table for table in tables for name in ("pytorch", "pytorch-cpu", "pytorch-gpu", "torch"))

    alone = features and not isinstance(said, list) and said.get("no-default-feature")
    return next(filter(names_torch, features), features[0] if alone else root)


def _from_conda_forge(root: Any, feature: Any, platform: str, request: Request) -> None:
    order = request.order
    cuda = f"{(order.conda_cuda or (0,))[0]}.0"
    platforms = find(root, "workspace", "platforms")
    described = [one for one in platforms if isinstance(one, dict) and one.get("platform") == platform]
    # Unless it is told that there is CUDA, pixi solves for a machine without.
    for table in described or [table_at(feature, "system-requirements")]:
        table["cuda"] = cuda
    common, own = find(feature, "dependencies"), table_at(feature, "target", platform, "dependencies")
    if "pytorch-cpu" in common:  # which rules the CUDA build out: only the other platforms keep it
        spec = common.pop("pytorch-cpu")
        for other in find(feature, "platforms") or platforms or find(root, "project", "platforms"):
            name = str(other["platform"] if isinstance(other, dict) else other)
            table_at(feature, "target", name, "dependencies").setdefault("pytorch-cpu", spec)
    own.pop("pytorch-cpu", None)
    for name, version in order.versions.items():
        wish = inline({"version": f"{version}.*" if version else "*", "build": "cuda*"})
        own["pytorch" if name == "torch" else name] = wish
    own["cuda-version"] = installers.toolkit(order)


def _from_an_index(project: Project, feature: Any, platform: str, request: Request) -> None:
    index = {"index": index_for(request)} if request.order.variant else {}
    for name, version in wanted_by(request).items():
        project.admit(find(project.document, "project", "dependencies"), name, version)
        wish = inline({"version": f"=={version}" if version else "*", **index})
        table_at(feature, "target", platform, "pypi-dependencies")[name] = wish
