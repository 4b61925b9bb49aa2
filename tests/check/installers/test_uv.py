"""The layouts of uv's guide to PyTorch, and others. After each fix comes the project's own sync."""

import sys

import pytest

from support.indexes import CU126, contents, cudnn, fix, succeed, undo, versions

pytestmark = pytest.mark.simulated

HEAD = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.10"\n'
CPU_INDEX = '\n[[tool.uv.index]]\nname = "pytorch-cpu"\nurl = "URL/cpu"\nexplicit = true\n'
BUILT = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
BY_EXTRA = f"""\
dependencies = ["requests"]
[project.optional-dependencies]
cpu = ["torch>=2.7", "torchvision"]
cu128 = ["torch>=2.7", "torchvision"]
[tool.uv]
conflicts = [[{{ extra = "cpu" }}, {{ extra = "cu128" }}]]
[tool.uv.sources]
torch = [{{ index = "pytorch-cpu", extra = "cpu" }}, {{ index = "pytorch-cu128", extra = "cu128" }}]
torchvision = [{{ index = "pytorch-cpu", extra = "cpu" }}, {{ index = "pytorch-cu128", extra = "cu128" }}]
{CPU_INDEX}{CPU_INDEX.replace("cpu", "cu128")}"""
BOTH = 'dependencies = ["torch", "torchvision", "requests"]\n'
LAYOUTS = {
    "only through another package": ('dependencies = ["torchvision", "requests"]\n', []),
    "one source": (f'{BOTH}[tool.uv.sources]\ntorch = {{ index = "pytorch-cpu" }}\n{CPU_INDEX}', []),
    "by marker": (
        f'{BOTH}[tool.uv.sources]\ntorch = [{{ index = "pytorch-cpu", marker = "sys_platform != \'darwin\'" }}]\n'
        + CPU_INDEX,
        [],
    ),
    "an extra": ('dependencies = ["requests"]\noptional-dependencies.ml = ["torch", "torchvision"]\n', ["--extra=ml"]),
    "a group": ('dependencies = ["requests"]\n[dependency-groups]\nml = ["torch", "torchvision"]\n', ["--group=ml"]),
    "all in lines": (
        f'{BOTH}[tool.uv]\nindex = [{{ name = "cpu", url = "URL/cpu", explicit = true }}]\n'
        'sources = { torch = { index = "cpu" } }\n',
        [],
    ),
    "tables apart": (f"{BOTH}[tool.uv]\npackage = false\n[tool.ruff]\nline-length = 99\n{CPU_INDEX}", []),
}


def made(machine, folder, text, *options, newline="\n"):
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").write_text(HEAD + text.replace("URL", machine.url), newline=newline)
    succeed(machine, "uv", "sync", *options, cwd=folder)
    return folder / ".venv"


def stays_through_a_sync(machine, prefix, *options):
    fixed = versions(prefix)
    succeed(machine, "uv", "sync", "--locked", *options, cwd=prefix.parent)
    assert versions(prefix) == fixed
    return fixed


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_fixed_for_this_machine_alone(pascal, tmp_path, layout):
    (text, options), project = LAYOUTS[layout], tmp_path / "my project"
    prefix = made(pascal, project, text, *options, newline="\r\n")
    files = contents(project)

    def elsewhere():
        command = ("uv", "sync", "--dry-run", "--python-platform=windows", *options)
        said = succeed(pascal, *command, cwd=project, env={"UV_PROJECT_ENVIRONMENT": str(tmp_path / "new")})
        return [line for line in said.splitlines() if line.startswith(" + ")]

    on_windows = elsewhere()
    fix(pascal, prefix)
    assert {**CU126, "requests": "2.32.5"}.items() <= stays_through_a_sync(pascal, prefix, *options).items()
    assert cudnn(prefix) == "nvidia-cudnn-cu12"
    assert elsewhere() == on_windows != []
    assert b"\n" not in (project / "pyproject.toml").read_bytes().replace(b"\r\n", b"")
    undo(pascal, prefix)
    assert contents(project) == files


def test_with_another_default_index_the_next_add_is_solved(pascal, tmp_path):
    prefix = made(pascal, tmp_path / "project", BOTH)
    fix(pascal, prefix)
    succeed(pascal, "uv", "add", "numba", cwd=prefix.parent)
    assert {**CU126, "numba": "1.0"}.items() <= versions(prefix).items()


def test_a_project_with_an_extra_for_each_build_gets_one_more(pascal, tmp_path):
    prefix = made(pascal, tmp_path / "project", BY_EXTRA, "--extra=cpu")
    before = versions(prefix)
    assert "the option `--extra=cu126`" in fix(pascal, prefix)
    assert CU126.items() <= stays_through_a_sync(pascal, prefix, "--extra=cu126").items()
    succeed(pascal, "uv", "sync", "--locked", "--extra=cpu", cwd=prefix.parent)
    assert versions(prefix) == before


def test_the_extra_that_a_project_has_for_the_gpu_is_used(blackwell, tmp_path):
    prefix = made(blackwell, tmp_path / "project", BY_EXTRA.replace(">=2.7", "==2.7.1"), "--extra=cpu")
    files = {path: path.read_bytes() for path in (prefix.parent / "pyproject.toml", prefix.parent / "uv.lock")}
    fix(blackwell, prefix)
    assert stays_through_a_sync(blackwell, prefix, "--extra=cu128")["torch"] == "2.7.1+cu128"
    assert {path: path.read_bytes() for path in files} == files


def test_the_projects_own_pin_moves_in_plain_sight_and_a_library_beside_it_is_found(blackwell, tmp_path):
    for name in ("project/src/mine", "library/src/library"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "__init__.py").touch()
    (tmp_path / "library/pyproject.toml").write_text(HEAD.replace("mine", "library") + BUILT)
    text = f'dependencies = ["torch==2.6.0", "library"]\n{BUILT}[tool.uv.sources]\nlibrary.path = "../library"\n'
    prefix = made(blackwell, tmp_path / "project", text)
    assert '+dependencies = ["torch==2.7.1", "library"]' in fix(blackwell, prefix)
    assert stays_through_a_sync(blackwell, prefix)["torch"] == "2.7.1+cu128"


def test_a_workspace_is_fixed_at_its_root(pascal, tmp_path):
    member = tmp_path / "project/packages/model"
    member.mkdir(parents=True)
    (member / "pyproject.toml").write_text(HEAD.replace("mine", "model") + BOTH)
    prefix = made(pascal, tmp_path / "project", '[tool.uv.workspace]\nmembers = ["packages/*"]\n', "--all-packages")
    fix(pascal, prefix)
    assert CU126.items() <= stays_through_a_sync(pascal, prefix, "--all-packages").items()


def test_the_environment_that_a_variable_names_is_the_projects(pascal, tmp_path):
    pascal.env["UV_PROJECT_ENVIRONMENT"] = str(tmp_path / "apart")
    project = made(pascal, tmp_path / "project", BOTH).parent
    (project / ".python-version").write_text("3.99\n")  # for which uv would make the environment anew
    fix(pascal, tmp_path / "apart", cwd=project, env={"UV_FROZEN": "1"})
    assert versions(tmp_path / "apart")["torch"] == CU126["torch"]
    assert CU126["torch"] in (project / "uv.lock").read_text()


def test_a_login_is_not_written_into_the_project(pascal, tmp_path):
    prefix = made(pascal, tmp_path / "project", BOTH)
    files = contents(prefix.parent)
    assert "holds a login" in fix(pascal, prefix, env={"GPUWHY_TORCH_INDEX": pascal.url.replace("//", "//ada:word@")})
    assert contents(prefix.parent) == files


def test_a_rocm_build_gets_its_triton(pascal, tmp_path):
    """No AMD GPU is simulated, so the plan is asked for directly."""
    prefix = made(pascal, tmp_path / "project", BOTH)
    script = f"""\
import os, pathlib
from gpuwhy.actions.install import plan, snapshot, with_uv
from gpuwhy.collect.install import InstallSurvey
from gpuwhy.advice.install.installers import Order
install = InstallSurvey({str(prefix / "bin/python")!r}, os.environ).result(pathlib.Path.cwd())
order = Order({{"torch": "2.14.1", "torchvision": "0.29.1"}}, "rocm7.2")
before = snapshot.Site.of(install.python).snapshot()
print(*with_uv.plan(plan.Request(install, order, before, pathlib.Path.cwd())).changes)
"""
    changed = succeed(pascal, sys.executable, "-c", script).split()
    assert sorted(changed) == ["torch", "torchvision", "triton-rocm"]
