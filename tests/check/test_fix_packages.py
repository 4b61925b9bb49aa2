"""`gpuwhy fix` and its undo with the real pip and uv, against indexes of stand-in wheels."""

import json
import shutil
from pathlib import Path

import pytest

from support.chain import checked
from support.indexes import CU126, contents, cudnn, fix, installed, succeed, undo, versions
from support.standins import files_of, write_wheel

pytestmark = pytest.mark.simulated


def printed_commands(machine, env):
    return checked(machine, "check", "--quick", "--python", env.python)["findings"][0]["fix"]["commands"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_printed_command_replaces_the_build_and_nothing_else(pascal, tmp_path, installer):
    env = installed(pascal, tmp_path / "it's mine", *CU126, "numba", "numpy<2", variant="cpu", installer=installer)
    before = versions(env.prefix)
    (command,) = printed_commands(pascal, env)
    assert command.startswith("uv ") == (installer == "uv")
    succeed(pascal, "sh", "-c", command)
    assert versions(env.prefix) == {**before, **CU126, "nvidia-cudnn-cu12": "9.0"}
    assert checked(pascal, "check", "--quick", "--python", env.python)["status"] == "healthy"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_fix_changes_what_it_announced_and_undo_needs_no_index(pascal, server, tmp_path, installer):
    env = installed(pascal, tmp_path / "env", *CU126, "numba", "requests", installer=installer)
    before, files = versions(env.prefix), contents(env.prefix)
    said = fix(pascal, env.prefix)
    announced = (
        "replace torch 2.14.1 -> 2.14.1+cu126 replace torchvision 0.29.1 -> 0.29.1+cu126 "
        "add nvidia-cudnn-cu12 9.0 remove nvidia-cudnn-cu13 9.0 The former"
    )
    assert f"no others: {announced}" in said
    del before["nvidia-cudnn-cu13"]
    assert versions(env.prefix) == {**before, **CU126, "nvidia-cudnn-cu12": "9.0"}
    assert cudnn(env.prefix) == "nvidia-cudnn-cu12"

    server.before = lambda path: True
    elsewhere = " ".join(pascal.gpuwhy("fix", "--undo", "--yes").stdout.split())
    assert "no fix to undo" in elsewhere and f"`gpuwhy fix --undo --python {env.python}`" in elsewhere
    assert "The fix is undone" in undo(pascal, env.prefix)
    assert contents(env.prefix) == files


def test_with_both_cudnns_listed_the_right_one_is_installed_anew(pascal, tmp_path):
    env = installed(pascal, tmp_path / "env", "nvidia-cudnn-cu12", installer="uv")
    succeed(pascal, "uv", "pip", "install", "--python", env.python, "torchvision", "numba")
    assert cudnn(env.prefix) == "nvidia-cudnn-cu13"
    assert "renew nvidia-cudnn-cu12 9.0" in fix(pascal, env.prefix)
    assert (cudnn(env.prefix), versions(env.prefix)["numpy"]) == ("nvidia-cudnn-cu12", "1.26.4")


def test_a_pin_that_no_build_keeps_is_named_and_nothing_changes(blackwell, tmp_path):
    env = installed(blackwell, tmp_path / "env", "vllm", variant="cpu", installer="uv")
    files = contents(env.prefix)
    said = fix(blackwell, env.prefix)
    assert "vllm requires torch==2.6.0" in said and "-m venv torch-env" in said
    assert contents(env.prefix) == files


@pytest.mark.parametrize(
    ("holder", "torch", "sympy"), [("geometry", "2.7.1+cu128", "1.13.3"), ("algebra", "2.8.0+cu128", "1.13.1")]
)
def test_a_plan_that_breaks_a_requirement_gives_way_to_one_that_keeps_it(blackwell, tmp_path, holder, torch, sympy):
    env = installed(blackwell, tmp_path / "env", "torch==2.6.0", "sympy==1.13.1", holder, variant="cpu", installer="uv")
    said = fix(blackwell, env.prefix)
    assert ("algebra requires sympy==1.13.1, and would get 1.14.0" in said) == (holder == "algebra")
    assert (versions(env.prefix)["torch"], versions(env.prefix)["sympy"]) == (torch, sympy)
    succeed(blackwell, "uv", "pip", "check", "--python", env.python)


def test_an_extension_holds_the_release_that_it_is_compiled_against(blackwell, tmp_path):
    for name, symbol in {"flash-attn": "_ZN3c105Error", "stable": "aoti_torch_empty"}.items():
        write_wheel(tmp_path / "more", name, "1.0", ["torch"], {f"{name}_cuda.so": symbol})
    more = [f"--find-links={folder}" for folder in (tmp_path / "more").iterdir()]
    env = installed(blackwell, tmp_path / "env", "torch==2.6.0", "flash-attn", "stable", *more, installer="uv")
    text = checked(blackwell, "check", "--quick", "--python", env.python)["findings"][0]["fix"]["text"]
    assert "flash-attn requires torch==2.6.* (it is compiled against that)." in text and "stable" not in text


def test_what_cannot_be_resolved_is_not_begun(pascal, server, tmp_path):
    env = installed(pascal, tmp_path / "env", "torch", installer="uv")
    files = contents(env.prefix)
    server.before = lambda path: "cudnn-cu12" in path
    said = fix(pascal, env.prefix)
    assert "nvidia-cudnn-cu12" in said and "No package was changed" in said
    assert contents(env.prefix) == files


def test_a_build_that_does_not_import_is_taken_back(pascal, index_folder, tmp_path):
    env = installed(pascal, tmp_path / "env", "torch", installer="uv")
    files = contents(env.prefix)
    spoilt = files_of("torch", "2.14.1+cu126", "raise ImportError('GLIBCXX not found')")
    write_wheel(tmp_path / "mirror/cu126", "torch", "2.14.1+cu126", ["nvidia-cudnn-cu12"], spoilt)
    said = fix(pascal, env.prefix, env={"GPUWHY_TORCH_INDEX": (tmp_path / "mirror").as_uri()})
    assert "taken back" in said and "GLIBCXX not found" in said
    assert contents(env.prefix) == files
    assert not list(pascal.home.glob("**/undo/*"))


def wrap_uv(machine, tmp_path, instead):
    """The real uv, but for these lines of shell when it is to install."""
    real, wrapper = shutil.which("uv", path=machine.env["PATH"]), tmp_path / "wrapper/uv"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nuv={real}\ncase "$*" in *--dry-run*|*--no-deps*) exec $uv "$@";; esac\n{instead}\n')
    wrapper.chmod(0o755)
    return {"PATH": f"{wrapper.parent}:{machine.env['PATH']}"}


@pytest.mark.parametrize(
    ("instead", "reason"),
    [
        ('$uv "$@" requests==2.28.1', "requests is 2.28.1, and should be 2.32.5"),
        ("exit 0", "torch is 2.14.1, and should be 2.14.1+cu126"),
        ('$uv "$@"; kill -TERM $PPID; exec sleep 600', "it was interrupted"),
    ],
    ids=["more than announced", "somewhere else", "terminated"],
)
def test_an_installation_that_goes_another_way_is_taken_back(pascal, tmp_path, instead, reason):
    env = installed(pascal, tmp_path / "env", "torch", "requests", installer="uv")
    before = versions(env.prefix)
    assert reason in fix(pascal, env.prefix, env=wrap_uv(pascal, tmp_path, instead))
    assert (versions(env.prefix), cudnn(env.prefix)) == (before, "nvidia-cudnn-cu13")


def test_after_a_kill_fix_points_to_undo_which_restores_every_file(pascal, tmp_path):
    env = installed(pascal, tmp_path / "env", "torch", installer="uv")
    files = contents(env.prefix)
    fix(pascal, env.prefix, env=wrap_uv(pascal, tmp_path, "kill -KILL $PPID") | {"TMPDIR": str(tmp_path)})
    assert "nvidia-cudnn-cu13" not in versions(env.prefix)
    assert "did not finish. First run: gpuwhy fix --undo" in fix(pascal, env.prefix)
    undo(pascal, env.prefix)
    assert contents(env.prefix) == files


def test_undo_heeds_what_was_installed_since(pascal, tmp_path):
    env = installed(pascal, tmp_path / "env", "torch", variant="cpu", installer="uv")
    fix(pascal, env.prefix)
    write_wheel(tmp_path / "more", "plugin", "1.0", ["torch==2.14.1+cu126"])
    succeed(pascal, "uv", "pip", "install", "-p", env.python, "--index", (tmp_path / "more").as_uri(), "jax", "plugin")
    assert "plugin requires torch==2.14.1+cu126" in undo(pascal, env.prefix)
    assert versions(env.prefix)["torch"] == "2.14.1+cu126"
    succeed(pascal, "uv", "pip", "uninstall", "--python", env.python, "plugin")
    undo(pascal, env.prefix)
    assert (versions(env.prefix)["torch"], cudnn(env.prefix)) == ("2.14.1+cpu", "nvidia-cudnn-cu12")


def test_a_fix_that_the_first_release_recorded_is_undone(pascal, tmp_path):
    """The record is one that release wrote, and the environment is as its fix left it."""
    env = installed(pascal, tmp_path / "env", *CU126, installer="uv")
    before = versions(env.prefix)
    pins = [f"{name}=={version}" for name, version in CU126.items()]
    succeed(pascal, "uv", "pip", "install", "--python", env.python, "--index", f"{pascal.url}/cu126", *pins)
    record = json.loads((Path(__file__).parent / "fixtures/undo-1-packages.json").read_text())
    folder = pascal.home / ".local/state/gpuwhy/undo"
    folder.mkdir(parents=True)
    (folder / f"{record['name']}.json").write_text(json.dumps({**record, "python": str(env.python)}))
    assert "The fix is undone" in undo(pascal, env.prefix)
    assert (versions(env.prefix), cudnn(env.prefix)) == (before, "nvidia-cudnn-cu13")


def test_a_uv_project_keeps_its_other_packages_and_cudnn_through_the_next_sync(pascal, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.10"\n'
        'dependencies = ["torch", "requests"]  # why not\n'
    )
    succeed(pascal, "uv", "sync", cwd=project)
    prefix, files = project / ".venv", contents(project)
    assert "2.14.1+cu126" in fix(pascal, prefix, "--dry-run")
    assert contents(project) == files

    fix(pascal, prefix)
    assert "# why not" in (project / "pyproject.toml").read_text()
    succeed(pascal, "uv", "sync", "--locked", cwd=project)
    assert versions(prefix) == {"torch": CU126["torch"], "requests": "2.32.5", "sympy": "1.14.0", cudnn(prefix): "9.0"}
    assert cudnn(prefix) == "nvidia-cudnn-cu12"
    on_a_mac = succeed(pascal, "uv", "sync", "--dry-run", "--python-platform=macos", cwd=project)
    assert "+ torch==2.14.1\n" in on_a_mac

    assert pascal.gpuwhy("fix", "--undo", "--yes", cwd=project).returncode == 0
    assert contents(project) == files
    succeed(pascal, "uv", "sync", "--check", cwd=project)
