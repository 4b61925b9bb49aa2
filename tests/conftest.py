import itertools
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.machines import Machine, SimulatedMachine  # noqa: E402

# A test that asks for any other fixture starts a machine, a kernel or a browser, and is no part of --quick.
QUICK_FIXTURES = {"tmp_path", "tmp_path_factory", "request", "monkeypatch", "capsys", "own_claims", "facts", "replay"}
QUICK_FIXTURES |= {"explain", "refusal", "judged", "in_small_pieces"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the tests that need no torch")
    parser.addoption("--real-gpu", action="store_true", help="run the scenarios on this machine's own NVIDIA GPU")


def pytest_configure(config):
    # A shell starts a background command with Ctrl-C ignored, which every job of the tests would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(signal, "SIGHUP"):  # so does nohup with this one
        signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("--quick") and collection_path.name == "notebook") or None


def _is_quick(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else ()
    return all(name in QUICK_FIXTURES or name in parameters or name.startswith("_") for name in item.fixturenames)


def _mark_slow(items):
    lines = (Path(__file__).parent / "slow.txt").read_text().splitlines()
    beginnings = tuple(f"tests/{line}" for line in lines if line and not line.startswith("#"))
    for item in items:
        if item.nodeid.startswith(beginnings):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    _mark_slow(items)
    if config.getoption("--quick"):
        items[:] = filter(_is_quick, items)
    if config.getoption("--real-gpu"):
        for item in items:
            if item.get_closest_marker("simulated"):
                item.add_marker(pytest.mark.skip(reason="needs the simulator"))


@pytest.fixture
def bare(tmp_path):
    """This machine with no simulator."""
    return Machine(tmp_path)


@pytest.fixture
def simulate(tmp_path):
    """Makes a machine with exactly these GPUs and faults: `simulate("2xt4", "--driver", "535")`."""
    numbers = itertools.count()
    return lambda gpus="t4", *options: SimulatedMachine(tmp_path / f"machine{next(numbers)}", gpus, *options)


@pytest.fixture
def card(request, tmp_path, simulate):
    """Makes a machine with these GPUs, or under --real-gpu with as many of this machine's own."""

    def real(gpus="t4", *options):
        count = int(gpus[0]) if gpus[1] == "x" and gpus[0].isdigit() else 1
        machine = Machine(tmp_path)
        if machine.run("nvidia-smi", "-L").stdout.count("GPU ") < count:
            pytest.skip(f"needs {count} GPUs")
        machine.env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(count)))
        return machine

    return real if request.config.getoption("--real-gpu") else simulate


@pytest.fixture
def gpu(card):
    """A machine with one working GPU."""
    return card("t4")
