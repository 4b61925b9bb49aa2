"""Poetry 1 and 2, with the environment in the project and in Poetry's cache."""

import sys
from pathlib import Path

import pytest

from support.indexes import CU126, contents, cudnn, fix, installed, succeed, undo, versions

pytestmark = pytest.mark.simulated

SOURCE = '\n[[tool.poetry.source]]\nname = "default"\nurl = "URL/default"\npriority = "primary"\n'
OWN = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.10"\nrequests = "*"\n'
STANDARD = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.10"\n'
LAYOUTS = {
    "its own tables": f'{OWN}torch = "^2.6"  # why not\ntorchvision = "*"\n',
    "a group": f'{OWN}[tool.poetry.group.ml.dependencies]\ntorch = "^2.6"\ntorchvision = "*"\n',
    "only through another package": f'{OWN}torchvision = "*"\n',
    "the cpu index": OWN
    + 'torch = { version = "*", source = "cpu" }\ntorchvision = { version = "*", source = "cpu" }\n'
    + SOURCE.replace("default", "cpu").replace("primary", "explicit"),
    "the standard's": f'{STANDARD}dependencies = ["torch (>=2.6)", "torchvision", "requests"]\n'
    "[tool.poetry]\npackage-mode = false\n",
}


@pytest.fixture(params=["poetry1", "poetry2"])
def machine(request, pascal, tools):
    (pascal.folder / "bin").mkdir()
    (pascal.folder / "bin/poetry").symlink_to(tools / request.param / "bin/poetry")
    pascal.env |= {"PATH": f"{pascal.folder / 'bin'}:{pascal.env['PATH']}", "POETRY_KEYRING_ENABLED": "false"}
    pascal.env |= {f"POETRY_VIRTUALENVS_OPTIONS_NO_{name}": "true" for name in ("PIP", "SETUPTOOLS")}
    pascal.is_old = request.param == "poetry1"
    return pascal


def made(machine, folder, text):
    folder.mkdir()
    (folder / "pyproject.toml").write_text((text + SOURCE).replace("URL", machine.url))
    succeed(machine, "poetry", "env", "use", sys._base_executable, cwd=folder)
    succeed(machine, "poetry", "install", cwd=folder)
    return Path(machine.run("poetry", "env", "info", "--path", cwd=folder).stdout.strip())


def sync(machine, project):
    return succeed(machine, "poetry", *(["install", "--sync"] if machine.is_old else ["sync"]), cwd=project)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_fixed_and_no_other_environment_changes(machine, tmp_path, layout):
    if machine.is_old and layout == "the standard's":
        pytest.skip("Poetry 1 does not read it")
    project = tmp_path / "project"
    machine.env["POETRY_VIRTUALENVS_IN_PROJECT"] = "true"
    prefix, active = made(machine, project, LAYOUTS[layout]), installed(machine, tmp_path / "active", "torch")
    before, files = versions(prefix), contents(project, active.prefix)
    activated = {"VIRTUAL_ENV": str(active.prefix), "CONDA_DEFAULT_ENV": "base"}
    fix(machine, prefix, env=activated)
    before.pop("nvidia-cudnn-cu13", None)
    assert versions(prefix) == {**before, **CU126, "nvidia-cudnn-cu12": "9.0"}
    assert contents(active.prefix).items() <= files.items()
    assert "No dependencies to install or update" in sync(machine, project)
    assert cudnn(prefix) == "nvidia-cudnn-cu12"
    assert f'version = "{before["torch"]}"' in (project / "poetry.lock").read_text()  # for the other platforms

    undo(machine, prefix, env=activated)
    assert contents(project, active.prefix) == files
    assert "No dependencies to install or update" in sync(machine, project)


def test_an_environment_in_the_cache_is_fixed_only_from_its_own_project(machine, tmp_path):
    mine, other = (made(machine, tmp_path / name, LAYOUTS["its own tables"]) for name in ("mine", "other"))
    files, others = contents(mine, tmp_path / "mine"), contents(other, tmp_path / "other")
    assert "in the folder of its project" in fix(machine, mine, cwd=tmp_path / "other")
    assert contents(mine, tmp_path / "mine") == files
    fix(machine, mine, cwd=tmp_path / "mine")
    assert CU126.items() <= versions(mine).items()
    assert contents(other, tmp_path / "other") == others
