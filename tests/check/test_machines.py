"""The real command and the real builds of torch, on simulated machines."""

import subprocess
import sys

import pytest

from support.chain import checked, write_accelerate_config
from support.faults import BROKEN, HEALTHY
from support.machines import CPU_PYTHON

pytestmark = pytest.mark.simulated

CONFIG = "compute_environment: LOCAL_MACHINE\ndistributed_type: 'NO'\nnum_processes: 1\n"


def advice_of(report):
    fix = report["findings"][0]["fix"]
    return " ".join([fix["text"], *fix["commands"]])


@pytest.mark.parametrize(("options", "variables", "faults", "advice"), BROKEN.values(), ids=BROKEN)
def test_a_broken_machine_gets_its_cause_and_fix(simulate, options, variables, faults, advice):
    report = checked(simulate(*options.split()), "check", env=variables)
    assert (report["status"], report["faults"]) == ("problem", faults)
    assert advice in advice_of(report)
    assert report["code"] == (0 if "nvml-mismatch" in options else 1)
    assert "broken" in [link["state"] for link in report["links"].values()]


@pytest.mark.parametrize(("options", "variables", "devices"), HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_machine_is_called_healthy(simulate, options, variables, devices):
    machine = simulate(*options.split())
    report = checked(machine, "check", env=variables)
    assert (report["status"], report["faults"], report["code"]) == ("healthy", [], 0)
    assert report["links"]["Kernel"]["detail"] == f"ran on {devices}"
    assert "broken" not in [link["state"] for link in report["links"].values()]


# Only running work shows that a GPU is full.
@pytest.mark.parametrize("name", [*(name for name in BROKEN if name != "a full GPU"), *HEALTHY])
def test_quick_reaches_the_same_verdict(simulate, name):
    options, variables, faults = BROKEN[name][:3] if name in BROKEN else (*HEALTHY[name][:2], [])
    report = checked(simulate(*options.split()), "--quick", env=variables)
    assert (report["status"], report["faults"]) == ("problem" if faults else "healthy", faults)


def test_a_cpu_wheel_beside_a_gpu_leads_and_the_working_environment_follows(simulate):
    machine = simulate("rtx3060")
    report = checked(machine, "check", env={"PATH": f"{CPU_PYTHON.parent}:{machine.env['PATH']}"})
    assert report["faults"] == ["cpu-only-build", "wrong-environment"]
    assert report["metrics"]["python"] == str(CPU_PYTHON)
    assert report["findings"][0]["fix"]["commands"] == [
        f"{CPU_PYTHON} -m pip install torch==2.13.0+cu130 --index-url https://download.pytorch.org/whl/cu130"
    ]
    assert report["findings"][1]["data"]["python"].startswith(sys.prefix)


def test_a_machine_without_any_gpu_gets_one_calm_finding(bare):
    report = checked(bare, "check", "--python", CPU_PYTHON)
    assert report["faults"] == ["no-cuda-gpu"]
    assert report["findings"][0]["fix"]["commands"] == []


def test_an_old_gpu_beside_a_working_one_is_a_warning(simulate):
    report = checked(simulate("gtx1080,rtx3060"), "check")
    assert (report["faults"], report["code"]) == (["gpu-too-old"], 0)
    assert report["links"]["Kernel"]["detail"].startswith("ran on cuda:0; fails on cuda:1")
    assert "PyTorch 2.14.1+cu126" in advice_of(report)


def test_bracketed_gpu_ids_are_found_and_fixed_and_then_the_job_trains_on_the_gpu(simulate):
    machine = simulate("gtx1650")
    config = write_accelerate_config(machine, f"{CONFIG}gpu_ids: '[all]'  # as the prompt showed it\n")
    before = checked(machine, "check")
    assert (before["faults"], before["code"]) == (["launcher-gpu-ids-invalid"], 1)
    assert before["links"]["Kernel"]["state"] == "fine"
    assert (before["findings"][0]["location"]["file"], before["findings"][0]["location"]["line"]) == (str(config), 4)

    assert checked(machine, "fix", "--yes")["status"] == "healthy"
    assert config.read_text() == f"{CONFIG}gpu_ids: all  # as the prompt showed it\n"

    (machine.folder / "train.py").write_text(
        "import torch, accelerate\n"
        "model = accelerate.Accelerator().prepare(torch.nn.Linear(8, 8))\n"
        "model(torch.ones(4, 8, device=model.weight.device)).sum().backward()\n"
        "print(model.weight.grad.device)\n"
    )
    assert machine.run("accelerate", "launch", "train.py").stdout.split() == ["cuda:0"]


def test_an_nvml_call_that_hangs_costs_only_its_own_link(simulate, tmp_path):
    source = tmp_path / "hang.c"
    source.write_text("#include <unistd.h>\nint nvmlInitWithFlags(int f) { for (;;) pause(); }\n")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", source], check=True)
    machine = simulate("t4")
    hanging = {"LD_LIBRARY_PATH": f"{tmp_path}:{machine.env['LD_LIBRARY_PATH']}"}
    report = checked(machine, "check", "--quick", "--timeout", "10", env=hanging)
    assert report["links"]["Driver"] == {
        "name": "Driver",
        "state": "unknown",
        "detail": "The call nvmlInit did not return.",
    }
    assert "Tesla T4" in report["links"]["Hardware"]["detail"]
    assert (report["links"]["PyTorch"]["state"], report["faults"]) == ("fine", [])
