"""Installs gpuwhy as its users do, outside the checkout, and tries each command there."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.machines import CPU_PYTHON, ROOT
from support.schema import validated

INSTALLERS = ("pip", "pipx", "uv tool")
TOOLS = Path(sys.executable).parent
JOB = """\
import sys, time, torch

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 400 if sys.argv[1:] else 30

    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.zeros(8)

if __name__ == "__main__":
    model = torch.nn.Linear(8, 2)
    for x in torch.utils.data.DataLoader(Rows()):
        model(x).sum().backward()
"""


def sources(folder):
    """A wheel and a git URL, both of the working tree as it is."""
    repository = folder / "repository"
    shutil.copytree(ROOT / "src", repository / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *words], cwd=repository, check=True)
    subprocess.run([sys.executable, "-m", "pip", "-qq", "wheel", "--no-deps", "-w", folder, ROOT], check=True)
    return {"wheel": next(folder.glob("gpuwhy-*.whl")), "git": f"git+{repository.as_uri()}"}


def install(machine, installer, source):
    """Return the command. It uses this user's own settings for package indexes."""
    folder = machine.folder / "installed here"
    if installer == "pip":
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    command = {
        "pip": [TOOLS / "pip", "-qq", "--python", folder / "bin/python", "install", "--no-compile"],
        "pipx": [TOOLS / "pipx", "install", "--quiet", "--backend", "pip", "--pip-args=--no-compile"],
        "uv tool": [TOOLS / "uv", "tool", "install", "--quiet", "--python", sys.executable],
    }[installer]
    places = dict.fromkeys(("PIPX_HOME", "PIPX_MAN_DIR", "UV_TOOL_DIR"), str(folder / "tools"))
    places |= dict.fromkeys(("PIPX_BIN_DIR", "UV_TOOL_BIN_DIR"), str(folder / "bin"))
    done = subprocess.run(
        [*command, source], env=os.environ | places, cwd=machine.folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    packages = {path.name for path in folder.glob("**/site-packages/*")}
    assert "gpuwhy" in packages and not {"torch", "numpy"} & packages
    return folder / "bin/gpuwhy"


def try_commands(machine, gpuwhy, slow=("demo", "tune")):
    """The user's Python, with torch, comes first on the PATH. The tool's own has none."""
    (machine.folder / "train.py").write_text(JOB)
    environment = {"PATH": f"{CPU_PYTHON.parent}{os.pathsep}{os.defpath}"}

    def run(*words, **options):
        done = machine.run(gpuwhy, *words, env=environment, **options)
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr, (words, done.stderr)
        return done

    def report(command, *words, **options):
        run(command, "--format", "json", "-o", "report.json", *words, **options)
        return validated(json.loads((machine.folder / "report.json").read_text()))

    assert run("--version").stdout.startswith("gpuwhy ") and "examples:" in run("--help").stdout
    assert "$schema" in json.loads(run("schema").stdout) and "complete " in run("completion", "bash").stdout
    assert report("check", "--quick")["metrics"]["python"] == str(CPU_PYTHON)
    assert report("explain", input="AssertionError: Torch not compiled with CUDA enabled")["status"] == "problem"
    assert all(report(*words) for words in (["rules"], ["gpus"], ["watch", "--seconds", "1"], ["fix", "--dry-run"]))
    ran = report("run", "train.py")["metrics"]
    assert ran["steps"] == 30 and ran["torch"].endswith("+cpu")
    assert "time.sleep(0.02)" in run("show", "--format", "html").stdout
    assert report("compare", ran["record"], ran["record"])["differences"] == []
    if "demo" in slow:
        said = " ".join(run("demo").stderr.split())
        assert "[input-bound" in said and f"the PyTorch in {CPU_PYTHON}" in said
    if "tune" in slow:
        tuned = report("tune", "--yes", "train.py", "long")
        assert tuned["metrics"]["torch"].endswith("+cpu")
        assert any("num_workers" in trial["settings"] and trial["step_ms"] for trial in tuned["trials"]), tuned
