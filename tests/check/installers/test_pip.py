"""Environments whose pip is old, missing, or set to install somewhere else."""

import os
import shutil
import sys

import pytest

from support.indexes import CU126, contents, fix, installed, serving, succeed, undo, versions
from support.standins import Environment, metadata_of, write_wheel

pytestmark = pytest.mark.simulated


def test_an_old_pip_is_neither_used_nor_replaced(pascal, tools, tmp_path):
    """PyTorch's index serves each wheel's metadata apart, with the name spelled as in the wheel."""
    root = tmp_path / "mirror"
    write_wheel(root / "cu126", "torch", CU126["torch"], ["typing-extensions"])
    write_wheel(root / "cu126", "typing_extensions", "4.15")
    folder = (root / "cu126/typing_extensions").rename(root / "cu126/typing-extensions")
    (wheel,) = folder.glob("*.whl")
    (folder / f"{wheel.name}.metadata").write_text(metadata_of("typing_extensions", "4.15"))
    (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{wheel.name}" data-dist-info-metadata="true">a</a>')
    env = installed(pascal, tmp_path / "env", "torch", "pip==23.0.1", f"--find-links={tools}/wheels", installer="old")
    (env.site / "torch-2.14.1.dist-info/INSTALLER").write_text("pip")
    with serving(root) as mirror:
        plain = (env.python, "-m", "pip", "install", f"torch=={CU126['torch']}", "-i", f"{mirror.url}/cu126")
        assert "inconsistent Name" in pascal.run(*plain).stdout
        fix(pascal, env.prefix, env={"GPUWHY_TORCH_INDEX": mirror.url, "PIP_FIND_LINKS": f"{tools}/wheels"})
    assert (versions(env.prefix)["torch"], versions(env.prefix)["pip"]) == (CU126["torch"], "23.0.1")


def test_with_neither_pip_nor_uv_pythons_own_pip_is_borrowed(pascal, tools, tmp_path):
    env = installed(pascal, tmp_path / "env", "torch", installer="poetry")
    files = contents(env.prefix)
    path = [folder for folder in pascal.env["PATH"].split(os.pathsep) if not shutil.which("uv", path=folder)]
    without = {"PATH": os.pathsep.join(path), "PIP_FIND_LINKS": f"{tools}/wheels"}
    fix(pascal, env.prefix, env=without)
    assert (versions(env.prefix)["torch"], "pip" in versions(env.prefix)) == (CU126["torch"], False)
    shutil.rmtree(env.prefix / ".gpuwhy-undo")
    assert "The fix is undone" in undo(pascal, env.prefix, env=without)
    assert {path for path in files if "dist-info" not in str(path)} <= set(contents(env.prefix))
    assert (versions(env.prefix)["torch"], "pip" in versions(env.prefix)) == ("2.14.1", False)


def test_a_pip_that_is_set_to_install_elsewhere_is_not_run(pascal, tmp_path):
    env = installed(pascal, tmp_path / "env", "torch")
    assert "somewhere else" in fix(pascal, env.prefix, env={"PIP_TARGET": str(tmp_path / "elsewhere")})
    assert not (tmp_path / "elsewhere").exists()


def test_pip_is_told_of_the_requirement_that_its_first_plan_breaks(blackwell, tmp_path):
    env = installed(blackwell, tmp_path / "env", "torch==2.6.0", "sympy==1.13.1", "geometry", variant="cpu")
    assert "replace sympy 1.13.1 -> 1.13.3" in fix(blackwell, env.prefix)
    succeed(blackwell, env.python, "-m", "pip", "check")


def test_where_no_release_keeps_a_requirement_a_new_environment_is_offered(blackwell, server, tmp_path):
    env = installed(blackwell, tmp_path / "env", "torch==2.6.0", "algebra", variant="cpu")
    files = contents(env.prefix)
    server.before = lambda path: "2.8.0" in path
    said = fix(blackwell, env.prefix)
    assert "No way was found that keeps algebra working" in said and "-m venv torch-env" in said
    assert contents(env.prefix) == files


def test_a_torch_that_is_on_no_index_comes_back(pascal, tmp_path):
    write_wheel(tmp_path / "nightly", "torch", "2.14.1.dev20260101+cpu")
    env = installed(pascal, tmp_path / "env", "--pre", f"--find-links={tmp_path}/nightly/torch", "--no-index", "torch")
    shutil.rmtree(tmp_path / "nightly")
    files = contents(env.prefix)
    fix(pascal, env.prefix)
    assert versions(env.prefix)["torch"] == CU126["torch"]
    undo(pascal, env.prefix)
    assert contents(env.prefix) == files


def test_a_torch_that_is_seen_in_another_folder_is_left_there(pascal, tmp_path):
    base, env = installed(pascal, tmp_path / "base", "torch"), Environment(tmp_path / "env").borrow_pip()
    (env.site / "base.pth").write_text(str(base.site))
    files = contents(base.prefix, env.prefix)
    fix(pascal, env.prefix)
    assert versions(env.prefix) == {"torch": CU126["torch"], "nvidia-cudnn-cu12": "9.0"}
    undo(pascal, env.prefix)
    assert contents(base.prefix, env.prefix) == files


def test_a_read_only_python_does_not_get_the_users_folder_filled(pascal, tmp_path):
    if not shutil.which("unshare") or pascal.run("unshare", "-rm", "true").returncode:
        pytest.skip("this system allows no user namespaces")
    env = installed(pascal, tmp_path / "env", "torch", variant="cpu")
    settings = env.prefix / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace("packages = false", "packages = true"))
    read_only = 'mount --bind "$0" "$0" && mount -o remount,ro,bind "$0" && exec "$@"'
    command = (sys.executable, "-m", "gpuwhy", "fix", "--yes", "--python", env.python)
    said = pascal.run("unshare", "-rm", "sh", "-c", read_only, env.prefix, *command).stdout
    assert "install nothing into it" in " ".join(said.split())
    assert not (pascal.home / ".local/lib").exists()
