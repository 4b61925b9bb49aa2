"""What the real torch and frameworks print on simulated machines."""

import json
import sys
from pathlib import Path

import pytest

from explain.pastes import causes, facts, finding
from gpuwhy.reports.explain.report import explain
from support.machines import CPU_PYTHON, SimulatedMachine

pytestmark = pytest.mark.simulated

ERRORS = {
    "workload": "oom-workload-too-large",
    "huge": "oom-huge-allocation",
    "fragmentation": "oom-fragmentation",
    "other_process": "oom-other-process",
    "input_on_cpu": "device-mismatch",
    "weights_on_cpu": "device-mismatch",
    "to_numpy": "device-mismatch",
    "ordinal": "invalid-device-index",
    "checkpoint": "invalid-device-index",
    "forked_worker": "worker-start-failure",
    "unpicklable": "worker-start-failure",
}
REPORTS = """
import argparse, contextlib, io, json, logging, sys
import torch.utils.collect_env as environment
from accelerate.commands.env import env_command
from mmengine.utils.dl_utils import collect_env
from transformers.cli.system import env
import lightning

def printed(call):
    stream = io.StringIO()
    logging.getLogger("lightning.pytorch").addHandler(logging.StreamHandler(stream))
    with contextlib.redirect_stdout(stream):
        call()
    return stream.getvalue()

environment.get_pip_packages = lambda run: ("pip3", "")  # takes seconds, and says nothing new
print(json.dumps({
    "torch": environment.get_pretty_env_info(),
    "accelerate": printed(lambda: env_command(argparse.Namespace(config_file="config.yaml"))),
    "transformers": printed(env),
    "mmengine": "\\n".join(f"{key}: {value}" for key, value in collect_env().items()),
    "lightning": printed(lambda: lightning.Trainer(accelerator="cpu", logger=False)),
}))
"""


def output_of(machine, *command):
    result = machine.run(*command)
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def tracebacks(tmp_path_factory):
    machine = SimulatedMachine(tmp_path_factory.mktemp("errors"), "t4:memory_mib=2048:reserved_mib=0:context_mib=100")
    result = machine.run(sys.executable, Path(__file__).with_name("print_errors.py"), *ERRORS)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    machine = SimulatedMachine(tmp_path_factory.mktemp("reports"), "t4")
    config = "compute_environment: LOCAL_MACHINE\ndistributed_type: 'NO'\ngpu_ids: '[all]'\nuse_cpu: false\n"
    (machine.folder / "config.yaml").write_text(config)
    result = machine.run(sys.executable, "-c", REPORTS)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", ERRORS)
def test_torchs_errors(tracebacks, name):
    found = finding(tracebacks[name])
    assert (found.id, found.confidence) == (ERRORS[name], "measured")
    assert found.location.file.endswith("print_errors.py")


@pytest.mark.parametrize("tool", ["torch", "accelerate", "transformers", "mmengine"])
def test_environment_reports(reports, tool):
    read = facts(reports[tool])
    assert read.install.torch.version.endswith("+cu130")
    assert read.install.torch.cuda_available
    assert "T4" in read.machine.gpus[0].name
    assert causes(reports[tool]) == (["launcher-gpu-ids-invalid"] if tool == "accelerate" else [])


def test_lightnings_banner(reports):
    assert causes(reports["lightning"]) == ["model-on-cpu"]


@pytest.mark.parametrize(
    ("machine", "cause"), [(("t4", "--driver", "535"), "driver-too-old"), (("gtx1080",), "gpu-too-old")]
)
def test_torch_on_a_machine_that_it_does_not_fit(simulate, machine, cause):
    text = output_of(simulate(*machine), sys.executable, "-c", "import torch; print(torch.ones(2).cuda() + 1)")
    assert causes(text) == [cause]


def test_the_cpu_build(bare):
    assert causes(output_of(bare, CPU_PYTHON, "-c", "import torch; torch.ones(1).cuda()")) == ["cpu-only-build"]


@pytest.mark.parametrize("options", [(), ("-L",), ("--query-gpu=index,name,memory.total", "--format=csv")])
def test_nvidia_smi_names_the_gpus(simulate, options):
    read = facts(output_of(simulate("gtx1650,a100"), "nvidia-smi", *options))
    assert ["1650" in read.machine.gpus[0].name, "A100" in read.machine.gpus[1].name] == [True, True]


def test_nvidia_smi_on_a_hot_gpu(simulate):
    fields = "--query-gpu=clocks.sm,clocks.max.sm,clocks_event_reasons.sw_thermal_slowdown"
    hot = simulate("t4:speed=0.4:throttle=sw_thermal_slowdown")
    assert causes(output_of(hot, "nvidia-smi", fields, "--format=csv")) == ["gpu-throttled"]
    assert explain(output_of(simulate("t4"), "nvidia-smi")).status == "unknown"
