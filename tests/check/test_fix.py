"""`gpuwhy fix` on Accelerate's config, and which change `--undo` takes back."""

import os
import pty
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwhy.actions import history, journal
from gpuwhy.actions.install.plan import NoPlanError
from gpuwhy.actions.install.tools import ask
from gpuwhy.errors import GpuwhyError
from support.chain import checked, write_accelerate_config
from support.machines import GPUWHY
from support.standins import Environment

pytestmark = pytest.mark.simulated

BAD_CONFIG = b"# mine\r\ngpu_ids: '[all]' # typed\r\nuse_cpu: true\r\n"


@pytest.fixture
def machine(simulate):
    return simulate("gtx1080")


@pytest.fixture
def config(machine, tmp_path):
    """A bad config, and a Python whose stand-in torch is of the right build."""
    env = Environment(tmp_path / "env").put("torch", "2.14.1+cu126")
    machine.env["PATH"] = f"{env.python.parent}:{machine.env['PATH']}"
    return write_accelerate_config(machine, BAD_CONFIG)


@pytest.mark.parametrize("arguments", [["--dry-run"], ["--dry-run", "--yes"], []])
def test_without_consent_the_change_is_only_shown(machine, config, arguments):
    result = machine.gpuwhy("fix", *arguments, input="y\n")
    assert "+ gpu_ids: all # typed" in result.stdout
    assert "Nothing was changed" in result.stdout
    assert (result.returncode, config.read_bytes()) == (1, BAD_CONFIG)


@pytest.mark.parametrize(("answer", "changed"), [(b"y\n", True), (b"\n", False)])
def test_on_a_terminal_it_asks(machine, config, answer, changed):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    process = machine.start(*GPUWHY, "fix", stdin=terminal, stdout=subprocess.PIPE)
    assert "Go ahead? [y/N]" in process.communicate(timeout=120)[0]
    assert (config.read_bytes() != BAD_CONFIG) == changed
    os.close(keyboard)
    os.close(terminal)


def test_a_config_is_edited_through_its_link_and_restored_byte_for_byte(machine, config, tmp_path):
    target = Path(shutil.move(config, tmp_path / "kept-in-git.yaml"))
    target.chmod(0o640)
    config.symlink_to(target)
    machine.gpuwhy("fix", "--yes")
    assert target.read_bytes() == b"# mine\r\ngpu_ids: all # typed\r\nuse_cpu: false\r\n"
    assert (config.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    assert machine.gpuwhy("fix", "--undo").returncode == 1
    assert target.read_bytes() != BAD_CONFIG
    assert machine.gpuwhy("fix", "--undo", "--yes").returncode == 0
    assert target.read_bytes() == BAD_CONFIG


def test_undo_keeps_what_was_edited_since(machine, config):
    machine.gpuwhy("fix", "--yes")
    config.write_text("gpu_ids: '0'\n")
    machine.gpuwhy("fix", "--undo", "--yes")
    assert config.read_bytes() == BAD_CONFIG
    assert [path.read_text() for path in config.parent.glob("*.kept")] == ["gpu_ids: '0'\n"]


@pytest.mark.parametrize("place", ["colab", "login node"])
def test_it_declines_where_no_install_would_help(bare, tmp_path, place):
    env = Environment(tmp_path / "env").put("torch", "2.14.1+cpu")
    if place == "colab":
        bare.env["COLAB_RELEASE_TAG"] = "1"
    else:
        shutil.copy("/bin/true", env.prefix / "bin/srun")
        bare.env["PATH"] = f"{env.python.parent}:{bare.env['PATH']}"
    report = checked(bare, "fix", "--yes", "--python", env.python)
    assert "cannot fix this" in report["dialogue"]
    fix = report["findings"][0]["fix"]
    if place == "colab":
        assert (report["faults"], "Change runtime type" in fix["text"]) == (["no-cuda-gpu"], True)
    else:
        assert report["faults"] == ["scheduler-no-gpu"]
        assert fix["commands"] == [f"srun --gres=gpu:1 --time=5 gpuwhy check --python {env.python}"]


def test_an_undo_record_of_version_1_still_opens():
    entry = journal.load(Path(__file__).parent / "fixtures" / "undo-1.json")
    assert entry.files[0].content == b"gpu_ids: '[all]'\n"
    assert entry.packages == {"nvidia-cudnn-cu12": None, "torch": "2.14.1+cpu"}


@pytest.mark.parametrize(("text", "reason"), [('{"version": 3}', "another version"), ('{"vers', "damaged")])
def test_an_undo_record_that_cannot_be_used_says_why(tmp_path, text, reason):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(GpuwhyError, match=reason):
        journal.load(tmp_path / "record.json")


@pytest.fixture
def patched(tmp_path, monkeypatch):
    """Patches a script of a project as `tune` does. All projects share one Python."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".git").mkdir()

    def patch(project, sign=None):
        script = tmp_path / project / "src/train.py"
        script.parent.mkdir(parents=True)
        script.write_text("slow")
        if sign:
            (tmp_path / project / sign).touch()
        monkeypatch.chdir(tmp_path / project)
        journal.Entry(shutil.which("python3")).rewrite({script: b"fast"})
        return script

    return patch


def test_undo_takes_this_projects_patch_and_names_the_later_one_of_another(patched, bare, tmp_path):
    mine, other = patched("mine", "pyproject.toml"), patched("other")
    (tmp_path / "state/gpuwhy/undo/9.json").write_text('{"vers')
    (tmp_path / "mine/docs").mkdir()
    state = {"XDG_STATE_HOME": str(tmp_path / "state")}
    said = " ".join(bare.gpuwhy("fix", "--undo", "--yes", cwd=tmp_path / "mine/docs", env=state).stdout.split())
    assert (mine.read_text(), other.read_text()) == ("slow", "fast")
    assert f"`gpuwhy fix --undo` in {other.parent}" in said and "9.json is damaged" in said
    assert "no fix to undo" in bare.gpuwhy("fix", "--undo", "--yes", cwd=tmp_path / "mine", env=state).stdout
    assert other.read_text() == "fast"


@pytest.mark.parametrize(("folder", "found"), [("loose", True), ("loose/src", True), (".", False), ("state", False)])
def test_without_signs_of_a_project_a_patch_belongs_to_its_own_folders(patched, monkeypatch, tmp_path, folder, found):
    patched("loose")
    monkeypatch.chdir(tmp_path / folder)
    assert (history.latest_here(None, None) is not None) == found


def test_an_index_that_cannot_be_reached_is_not_called_a_conflict():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        index = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        pip = [sys.executable, "-m", "pip", "--isolated", "install", "--dry-run", "--retries", "1", "-i", index]
        with pytest.raises(NoPlanError, match="cannot reach its index"):
            ask([*pip, "no-such-package"], environ={**os.environ, "no_proxy": "*", "PIP_CONFIG_FILE": os.devnull})
