"""The Python under test is the one that scripts/test-versions names, or else this one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.machines import Machine, SimulatedMachine

PYTHON = Path(os.environ.get("GPUWHY_TEST_PYTHON", sys.executable))
DESCRIBE = "import json, torch; print(json.dumps([str(torch.__version__), torch.version.cuda]))"


class Lane:
    """Its machines have a simulated GPU if the simulator can serve its torch, and otherwise none."""

    def __init__(self):
        self.torch, cuda = json.loads(subprocess.check_output([PYTHON, "-c", DESCRIBE]))
        self.release = tuple(map(int, self.torch.split(".")[:2]))
        self.device = "cuda:0" if (cuda or "").startswith("13.") else "cpu"

    def machine(self, folder):
        machine = Machine(folder) if self.device == "cpu" else SimulatedMachine(folder)
        machine.env["PATH"] = os.pathsep.join([str(PYTHON.parent), machine.env["PATH"]])
        machine.gpuwhy = lambda *arguments, **options: machine.run("gpuwhy", *arguments, **options)
        return machine


@pytest.fixture(scope="session")
def lane():
    return Lane()


@pytest.fixture
def machine(lane, tmp_path):
    return lane.machine(tmp_path)
