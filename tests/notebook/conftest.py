import pytest

from support.kernels import Kernel
from support.machines import SimulatedMachine


@pytest.fixture(scope="session")
def started(tmp_path_factory):
    """One kernel on a 4 GB GPU serves most tests, since starting one with torch takes seconds."""
    machine = SimulatedMachine(tmp_path_factory.mktemp("kernel"), "gtx1650")
    with Kernel(machine) as kernel:
        kernel.run("import torch; torch.nn.Linear(8, 8).cuda()(torch.ones(2, 8, device='cuda')).sum().backward()")
        yield kernel


@pytest.fixture
def kernel(started):
    started.run("%reset -f")
    started.run("import gpuwhy, os, sys, time, torch\n%reload_ext gpuwhy\ngpuwhy.free_memory(show=False);")
    return started
