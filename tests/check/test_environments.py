"""Real Pythons with stand-in packages: which is examined, and what goes wrong inside it."""

import json

import pytest

from support.chain import checked, write_accelerate_config
from support.standins import TORCH, Environment

pytestmark = pytest.mark.simulated


@pytest.fixture
def machine(simulate):
    return simulate("t4")


@pytest.fixture
def env(tmp_path):
    return Environment(tmp_path / "my env")


def test_without_torch_the_build_for_the_gpu_is_recommended(machine, env):
    report = checked(machine, "check", "--python", env.prefix)
    assert report["faults"] == ["torch-missing", "wrong-environment"]
    assert report["findings"][0]["fix"]["commands"] == [
        f"'{env.python}' -m ensurepip",
        f"'{env.python}' -m pip install torch==2.14.1+cu130 --index-url https://download.pytorch.org/whl/cu130",
    ]


@pytest.mark.parametrize(
    ("body", "fault", "evidence"),
    [
        ("import os; os.kill(os.getpid(), 11)", "torch-import-failed", "signal SIGSEGV"),
        ("import time; time.sleep(600)", "torch-import-failed", "still importing torch after 10 s"),
        ("raise SystemExit(0)", "torch-import-failed", "it exited"),
        ("import sympy_", "torch-import-failed", "No module named 'sympy_'"),
        (
            "raise ImportError('libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1')",
            "library-conflict",
            "nvJitLink",
        ),
        (f"{TORCH}import os; cuda.is_available = os.abort", "cuda-init-failed", "died while starting CUDA"),
    ],
    ids=["crash", "hang", "exit", "error", "library", "crash in cuda"],
)
def test_what_befalls_the_import_is_a_finding(machine, env, body, fault, evidence):
    env.put("torch", "2.14.1+cu130", body=body)
    report = checked(machine, "check", "--python", env.python, "--timeout", "10" if "sleep" in body else "60")
    assert report["faults"][0] == fault
    assert evidence in " ".join(report["findings"][0]["evidence"])
    assert report["links"]["Driver" if fault != "cuda-init-failed" else "Hardware"]["state"] == "fine"


def test_quick_never_imports_torch(machine, env, tmp_path):
    env.put("torch", "2.14.1+cu130", body=f"open({str(tmp_path / 'imported')!r}, 'w')")
    assert checked(machine, "check", "--quick", "--python", env.python)["status"] == "healthy"
    assert not (tmp_path / "imported").exists()


def test_a_torch_py_in_the_working_folder_is_named_and_never_run(machine, env):
    env.put("torch", "2.14.1+cu130")
    (machine.folder / "torch.py").write_text("open('ran', 'w')")
    report = checked(machine, "check", "--python", env.python)
    assert report["findings"][-1]["id"] == "torch-import-failed"
    assert report["findings"][-1]["location"]["file"] == str(machine.folder / "torch.py")
    assert not (machine.folder / "ran").exists()


@pytest.mark.parametrize(
    ("python", "reason"),
    [("/no/such/python", "does not exist"), ("/bin/true", "did not answer as Python"), ("/etc", "is a folder")],
)
def test_a_python_that_is_none_breaks_only_its_link(machine, python, reason):
    report = checked(machine, "check", "--python", python)
    assert (report["status"], report["code"], report["links"]["Python"]["state"]) == ("unknown", 2, "broken")
    assert reason in report["links"]["Python"]["detail"]
    assert report["links"]["Driver"]["state"] == "fine"


def test_an_unreadable_config_breaks_only_its_link(machine):
    write_accelerate_config(machine, "gpu_ids: [0,\nuse_cpu: 'false\n")
    report = checked(machine, "check", "--quick")
    assert (report["status"], report["links"]["Accelerate"]["state"]) == ("unknown", "unknown")
    assert "is not valid YAML (line" in report["links"]["Accelerate"]["detail"]
    assert report["links"]["PyTorch"]["state"] == "fine"


def test_a_companion_made_for_another_torch_is_found_from_its_own_metadata(machine, env):
    env.put("torch", "2.8.0+cu128").put("torchvision", "0.22.1+cu128", ["torch==2.7.1"]).borrow_pip()
    report = checked(machine, "check", "--quick", "--python", env.python)
    assert report["faults"] == ["companion-mismatch"]
    assert "install torchvision==0.23.0+cu128 --index-url" in report["findings"][0]["fix"]["commands"][0]


def test_a_conda_environment_and_a_jupyter_kernel_with_the_working_build_are_noticed(simulate, env, tmp_path):
    machine = simulate("gtx1080")  # which the build of the tests' own environment does not fit
    env.put("torch", "2.14.1+cpu")
    conda = Environment(machine.home / "miniconda3/envs/vision").put("torch", "2.5.1+cu121")
    (conda.prefix / "conda-meta").mkdir()
    Environment(machine.home / "miniconda3/envs/unfit").put("torch", "2.14.1+cu130")
    kernel = Environment(tmp_path / "elsewhere").put("torch", "2.14.1+cu126")
    specification = machine.home / ".local/share/jupyter/kernels/course/kernel.json"
    specification.parent.mkdir(parents=True)
    specification.write_text(json.dumps({"argv": [str(kernel.python)], "display_name": "Course"}))
    report = checked(machine, "check", "--quick", "--python", env.python)
    assert report["faults"] == ["cpu-only-build", "wrong-environment"]
    finding = report["findings"][1]
    assert finding["fix"]["commands"] == [f"conda activate {conda.prefix}"]
    assert finding["evidence"][1:] == ["So does the virtual environment 'elsewhere' (the Jupyter kernel 'Course')."]


def test_a_toolkit_of_another_version_is_no_fault(machine, tmp_path):
    nvcc = tmp_path / "toolkit/bin/nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 11.8, V11.8.89'\n")
    nvcc.chmod(0o755)
    report = checked(machine, "check", "--quick", env={"CUDA_HOME": str(nvcc.parents[1])})
    assert (report["status"], report["findings"][0]["id"]) == ("healthy", "toolkit-version-irrelevant")
    assert "toolkit 11.8" in report["findings"][0]["evidence"][0]


def test_a_mask_is_followed_to_the_profile_that_sets_it(machine):
    (machine.home / ".bashrc").write_text("# export CUDA_VISIBLE_DEVICES=-1\nexport CUDA_VISIBLE_DEVICES=-1 # test\n")
    report = checked(machine, "check", "--quick", env={"CUDA_VISIBLE_DEVICES": "-1"})
    assert report["findings"][0]["location"]["line"] == 2
