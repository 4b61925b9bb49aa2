"""Machines to run real processes on: simulated ones, and this one as it is."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.schema import validate_output

ROOT = Path(__file__).resolve().parents[2]
SIMGPU = ROOT / "tests" / "simgpu" / "simgpu"
GPUWHY = [sys.executable, "-m", "gpuwhy"]
CPU_PYTHON = Path(sys.prefix).parent / "cpu" / "bin" / "python"  # made by scripts/test, with the CPU build of torch

_INHERITED_BY_MISTAKE = ("CUDA_", "ACCELERATE_", "SLURM_", "GPUWHY_", "PYTEST_", "HF_HOME", "XDG_")


class Machine:
    """This computer, with a home folder of its own."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.home = self.folder / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_INHERITED_BY_MISTAKE)}
        self.env.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="NO")  # no test needs the network
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # compiling gpuwhy anew would take most of each start
        self.env["HOME"] = str(self.home)
        self.env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def start(self, *command, env=None, **options):
        options = {"cwd": self.folder, "text": True, "stdin": subprocess.DEVNULL, **options}
        return subprocess.Popen([str(word) for word in command], env={**self.env, **(env or {})}, **options)

    def run(self, *command, env=None, **options):
        options = {"cwd": self.folder, "text": True, "capture_output": True, "timeout": 240, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run([str(word) for word in command], env={**self.env, **(env or {})}, **options)

    def gpuwhy(self, *arguments, **options):
        done = self.run(*GPUWHY, *arguments, **options)
        validate_output(done.stdout)
        return done


class SimulatedMachine(Machine):
    """The same with simulated GPUs. The options are those of `simgpu create`."""

    def __init__(self, folder, gpus="t4", *options):
        super().__init__(folder)
        self.file = self.folder / "machine.simgpu"
        _simgpu("create", self.file, "--gpus", gpus, *options)
        self.env.update(json.loads(_simgpu("env", self.file, env={**os.environ, "PATH": self.env["PATH"]})))

    def truth(self):
        return json.loads(_simgpu("truth", self.file))


def _simgpu(*arguments, env=None):
    command = [sys.executable, SIMGPU, *map(str, arguments)]
    return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
