"""Which tool manages an environment, so that the fix is not undone by its next run."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any, Mapping

from gpuwhy.collect.files import children, text_of
from gpuwhy.facts.install import Conda, Installer

_TORCH_FAMILY = (
    *("pytorch", "libtorch", "pytorch-cpu", "pytorch-gpu", "pytorch-cuda", "pytorch-mutex", "cpuonly"),
    *("torchvision", "torchaudio", "torchtriton"),
)
_POETRYS_OWN = re.compile(r"/virtualenvs/[^/]+-([\w-]{8})-py\d\.\d+t?$")  # an environment in Poetry's cache


def conda_records(prefix: Path) -> dict[str, Path]:
    """The record of each package that conda put into this environment, by name."""
    return {path.name.rsplit("-", 2)[0]: path for path in children(prefix / "conda-meta") if path.suffix == ".json"}


def conda_record(path: Path) -> Mapping[str, Any]:
    try:
        record = json.loads(text_of(path))
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def read_conda(prefix: Path, environ: Mapping[str, str]) -> Conda | None:
    if not os.path.isdir(prefix / "conda-meta"):
        return None
    records = conda_records(prefix)
    packages = tuple(name for name in _TORCH_FAMILY if name in records)
    source = conda_record(records["pytorch"]) if "pytorch" in records else {}
    channel = re.sub(r"(/(linux|win|osx)-\w+)?/?$", "", str(source.get("channel", ""))).rpartition("/")[2]
    return Conda(_conda_program(environ), channel or None, packages)


def _conda_program(environ: Mapping[str, str]) -> str:
    if environ.get("CONDA_EXE"):
        return "conda"
    if environ.get("MAMBA_EXE"):
        return Path(environ["MAMBA_EXE"]).stem
    found = (name for name in ("conda", "mamba", "micromamba") if shutil.which(name, path=environ.get("PATH")))
    return next(found, "conda")


def find_installer(
    prefix: Path, torch_record: Path | None, has_pip: bool, environ: Mapping[str, str], cwd: Path
) -> tuple[Installer, str | None]:
    """The installer, and the file of the project that owns the environment, if one does."""
    installed_by = text_of(torch_record / "INSTALLER").lower() if torch_record else ""
    pixi = pixi_workspace(prefix)
    if pixi:
        return "pixi", str(pixi[0])
    if "pytorch" in conda_records(prefix) and not installed_by.startswith(("pip", "uv")):
        return "conda", None
    own_folder = [prefix.parent] if prefix.name == ".venv" else []
    for folder in [*own_folder, cwd, *cwd.parents]:
        project = folder / "pyproject.toml"
        if not os.path.isfile(project):
            continue
        by_uv = folder in own_folder or _is_same(folder / environ.get("UV_PROJECT_ENVIRONMENT", ".venv"), prefix)
        by_poetry = folder in own_folder or _is_poetrys(prefix, folder, torch_record, installed_by)
        # A project that went from one tool to the other may have both locks.
        uv_locks = by_uv and _locks_torch(folder / "uv.lock", torch_record)
        poetry_locks = by_poetry and _locks_torch(folder / "poetry.lock", torch_record)
        if poetry_locks and (installed_by.startswith("poetry") or not uv_locks):
            return "poetry", str(project)
        if uv_locks:
            return "uv-project", str(project)
    if installed_by.startswith("poetry") and _POETRYS_OWN.search(prefix.as_posix()):
        return "poetry", None
    made_by_uv = re.search(r"^uv *=", text_of(prefix / "pyvenv.cfg"), re.MULTILINE)
    uses_uv = installed_by.startswith("uv") or (made_by_uv and not (has_pip and installed_by))
    return "uv" if uses_uv and shutil.which("uv", path=environ.get("PATH")) else "pip", None


def pixi_workspace(prefix: Path) -> tuple[Path, str] | None:
    """The manifest, and the name that it gives this environment."""
    if (prefix.parent.name, prefix.parent.parent.name) == ("envs", ".pixi"):
        manifests, name = [prefix.parents[2] / file for file in ("pixi.toml", "pyproject.toml")], prefix.name
    else:  # an environment that is kept apart from its workspace
        note = conda_record(prefix / "conda-meta" / "pixi")
        manifests, name = [Path(str(note.get("manifest_path", "")))], str(note.get("environment_name"))
    return next(((manifest, name) for manifest in manifests if os.path.isfile(manifest)), None)


def _is_same(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _is_poetrys(prefix: Path, project: Path, torch_record: Path | None, installed_by: str) -> bool:
    """The working folder may be another project's. Poetry names an environment after a digest of its project's path."""
    own = _POETRYS_OWN.search(prefix.as_posix())
    if own:
        digest = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(project)))).digest()
        return base64.urlsafe_b64encode(digest).decode().startswith(own[1])
    version = torch_record.stem.partition("-")[2] if torch_record else ""
    locked = re.findall(r'name = "torch"\s+version = "(.+)"', text_of(project / "poetry.lock"))
    return installed_by.startswith("poetry") and version in locked


def _locks_torch(lock: Path, torch_record: Path | None) -> bool:
    """A torch that was put in beside the project's own packages is not the project's to replace."""
    text = text_of(lock)
    return bool(text) and (torch_record is None or 'name = "torch"' in text)
