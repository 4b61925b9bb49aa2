import pytest

UNLIKE = "gtx1650,a100,t4"  # CUDA's own order is 1, 2, 0


@pytest.fixture
def cards(simulate):
    """Makes a machine whose claims on GPUs are its own: simulated GPUs have the same UUIDs everywhere."""

    def make(gpus=UNLIKE, *options):
        machine = simulate(gpus, *options)
        machine.env = {name: value for name, value in machine.env.items() if name != "NVIDIA_VISIBLE_DEVICES"}
        machine.env["TMPDIR"] = str(machine.folder)
        return machine

    return make
