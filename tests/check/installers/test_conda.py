"""conda, micromamba and pixi, with a channel of stand-ins."""

import json
import shutil

import pytest

from support.chain import checked
from support.indexes import contents, fix, succeed, undo, versions

pytestmark = pytest.mark.simulated


@pytest.fixture
def machine(pascal, tools):
    pascal.env |= {"CONDA_OVERRIDE_CUDA": "13.0", "PIXI_EXE": str(tools / "conda/bin/pixi")}
    return pascal


@pytest.fixture(params=["micromamba", "conda"])
def conda(request, machine, tools):
    """As after a shell's set-up: a variable names the program, which is not on the PATH."""
    program = str(tools / "conda/bin" / request.param)
    (machine.home / ".condarc").write_text(
        f"channel_alias: {machine.url}\nchannels: [conda-forge]\npkgs_dirs: [{machine.home}/pkgs]\n"
        "add_pip_as_python_dependency: false\nnotify_outdated_conda: false\nnumber_channel_notices: 0\n"
    )
    machine.env |= {"CONDA_EXE" if request.param == "conda" else "MAMBA_EXE": program}
    machine.env["MAMBA_ROOT_PREFIX"] = str(machine.home / "mamba")
    return program


def builds(prefix):
    return {
        path.stem.rsplit("-", 2)[0]: path.stem.split("-", path.stem.count("-") - 1)[-1]
        for path in prefix.glob("conda-meta/*.json")
    }


def test_conda_forges_build_is_installed_and_undone_without_the_channel(machine, conda, server, tmp_path):
    prefix = tmp_path / "env"
    succeed(machine, conda, "create", "-y", "-p", prefix, "pytorch-cpu", "lightning", "numpy=1.26")
    succeed(machine, conda, "remove", "-y", "-p", prefix, "--force", "pytorch-cpu")
    before, files = builds(prefix), contents(prefix)
    assert "replace pytorch (conda) 2.14.1 cpu_py_0 -> 2.14.1 cuda129_py_200" in fix(machine, prefix)
    added = {"pytorch": "2.14.1-cuda129_py_200", "pytorch-gpu": "2.14.1-cuda129_200", "cuda-version": "12.9-0"}
    assert builds(prefix) == {**before, **added}
    assert checked(machine, "check", "--quick", "--python", prefix)["faults"] == []
    server.before = lambda path: True
    undo(machine, prefix)
    assert contents(prefix) == files


def test_without_its_backups_conda_fetches_the_former_build(machine, conda, tmp_path):
    prefix = tmp_path / "env"
    succeed(machine, conda, "create", "-y", "-p", prefix, "pytorch=*=cpu*")
    before = builds(prefix)
    fix(machine, prefix)
    shutil.rmtree(prefix / ".gpuwhy-undo")
    assert "The fix is undone" in undo(machine, prefix)
    assert builds(prefix) == before


@pytest.mark.parametrize("others", [[], ["lightning"]])
def test_another_channels_torch_gives_way_to_a_wheel_unless_conda_needs_it(machine, conda, tmp_path, others):
    prefix = tmp_path / "env"
    succeed(machine, conda, "create", "-y", "-p", prefix, "pytorch=*=cpu*", *others)
    record = next(prefix.glob("conda-meta/pytorch-*.json"))
    record.write_text(json.dumps({**json.loads(record.read_text()), "channel": f"{machine.url}/closed"}))
    files = contents(prefix)
    said = fix(machine, prefix)
    if others:
        assert "lightning (conda) requires pytorch (conda)" in said
    else:
        assert (versions(prefix)["torch"], "pytorch" in builds(prefix)) == ("2.14.1+cu126", False)
        undo(machine, prefix)
    assert contents(prefix) == files


WORKSPACE = '[workspace]\nchannels = ["URL/conda-forge"]\nplatforms = ["linux-64", "osx-arm64"]\n'
PIXI = {
    "plain": (f'{WORKSPACE}[dependencies]\npytorch = "*"\n', "default"),
    "cpu package": (f'{WORKSPACE}[dependencies]\npytorch-cpu = "*"\n', "default"),
    "feature": (f'{WORKSPACE}[feature.ml.dependencies]\npytorch = "*"\n[environments]\ntrain = ["ml"]\n', "train"),
    "pyproject": (
        '[project]\nname = "mine"\nversion = "1"\n'
        + f'{WORKSPACE}[dependencies]\npytorch = "*"\n'.replace("[w", "[tool.pixi.w").replace("[d", "[tool.pixi.d"),
        "default",
    ),
    "wheels": (
        f'{WORKSPACE}conda-pypi-map = {{ "URL/conda-forge" = "map.json" }}\n[dependencies]\npython = "*"\n'
        '[pypi-options]\nindex-url = "URL/default"\n[pypi-dependencies]\ntorch = "*"\nrequests = "*"\n',
        "default",
    ),
}


@pytest.mark.parametrize("layout", PIXI)
def test_a_pixi_workspace_is_fixed_in_its_manifest(machine, tmp_path, layout):
    (text, name), project, pixi = PIXI[layout], tmp_path / "project", machine.env["PIXI_EXE"]
    project.mkdir()
    (project / "map.json").write_text("{}")
    (project / ("pyproject.toml" if layout == "pyproject" else "pixi.toml")).write_text(
        text.replace("URL", machine.url)
    )
    succeed(machine, pixi, "install", "-e", name, cwd=project)
    prefix = project / ".pixi/envs" / name

    def torch():
        code = "import torch; print(torch.__version__)"
        return machine.run(pixi, "run", "--locked", "-e", name, "python", "-c", code, cwd=project).stdout.strip()

    def on_a_mac():
        return machine.run(pixi, "list", "--frozen", "-e", name, "--platform=osx-arm64", cwd=project).stdout

    mac, old = on_a_mac(), torch()
    files = contents(project)
    fix(machine, prefix)
    succeed(machine, pixi, "install", "--locked", "-e", name, cwd=project)
    assert torch() == ("2.14.1+cu126" if layout == "wheels" else "2.14.1+cu129")
    assert on_a_mac() == mac and "torch" in mac
    undo(machine, prefix)
    assert contents(project) == files
    assert torch() == old
