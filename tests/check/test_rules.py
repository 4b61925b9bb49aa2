"""The rules, from a healthy machine with one thing changed, and the near misses that must stay silent."""

import pytest

from gpuwhy.facts.install import Companion, Kernel, Torch
from gpuwhy.facts.launch import Accelerate, LateSetting, Launch, Setting
from gpuwhy.facts.machine import Driver, Gpu, Slurm
from gpuwhy.location import Location
from support.chain import DRIVER_535, GTX_1080, NO_DRIVER, RTX_3060, build, facts, faults, findings, pasted, said

MASK = "CUDA_VISIBLE_DEVICES"
LINE = Location("/w/train.py", 7)
RAN = (Kernel("cuda:0", "NVIDIA GeForce RTX 3060", (8, 6)),)
WORKING = build("2.14.1+cu130", cuda_available=True, kernels=RAN)
SEES_NONE = build("2.14.1+cu130", cuda_available=False)
APPLE = {"system": "macos", "gpus": (Gpu("Apple M2", "apple"),), "driver": NO_DRIVER, "processor": "aarch64"}
RADEON = {"gpus": (Gpu("Navi 31 [Radeon RX 7900 XTX]", "amd"),), "driver": NO_DRIVER}
ARC = {"gpus": (Gpu("Intel(R) Arc(TM) A770", "intel"),), "driver": NO_DRIVER, "system": "windows"}
TWO = {"gpus": (RTX_3060, RTX_3060)}


def launched(**settings):
    return Launch(accelerate=Accelerate("/c.yaml", **settings))


def config(value):
    return Setting(value, "launcher-config", Location("/c.yaml", 3))


SOUND = {
    "baseline": facts(torch=WORKING),
    "cu126 on a driver that shows 12.2": facts(torch="2.14.1+cu126", driver=DRIVER_535),
    "a kernel ran on an old driver, through cuda-compat": facts(torch=WORKING, driver=DRIVER_535),
    "a release past the table": facts(torch=Torch("2.30.0+cu140", (14, 0), cuda_available=True, kernels=RAN)),
    "mps": facts(torch=Torch("2.14.1", cuda_built=False, mps_available=True, kernels=(Kernel("mps"),)), **APPLE),
    "mps in a run": facts("run", Torch("2.14.1", cuda_built=False, kernels=(Kernel("mps"),)), **APPLE),
    "rocm": facts(torch=Torch("2.14.1+rocm7.2", hip="7.2", kernels=(Kernel("cuda:0", "R", (11, 0)),)), **RADEON),
    "xpu": facts(torch=Torch("2.14.1+xpu", cuda_built=False, kernels=(Kernel("xpu:0"),)), **ARC),
    "a run that uses the newer of two GPUs": facts("run", WORKING, gpus=(RTX_3060, GTX_1080)),
    "a run that does not import its torchvision": facts("run", WORKING, packages={"torchvision": "0.15.2"}),
    "a mask with a space": facts(variables={MASK: "0, 1"}, **TWO),
    "a mask that ends on purpose": facts(variables={MASK: "0,-1"}),
    "a mask by uuid": facts(variables={MASK: "GPU-3060"}),
    "gpu_ids all": facts(launch=launched(gpu_ids=config("all"), use_cpu=config("false"))),
    "a late mask that changes nothing": facts("run", WORKING, launch=Launch(late=LateSetting(Setting("0")))),
    "a workstation with Slurm's commands": facts(torch=WORKING, slurm=Slurm(in_job=False)),
    "torchaudio 2.11 beside torch 2.14": facts(packages={"torchaudio": "2.11.0+cu130"}),
    "a companion one patch behind": facts(torch="2.7.1+cu126", companions={"torchvision": Companion("0.22.0")}),
    "text: only that no GPU is seen": pasted(said("no-devices", by="torch")),
    "text: only that a kernel is missing": pasted(said("no-kernel-image")),
    "text: a job script and no failure": pasted(slurm=Slurm(gpus_granted=0)),
    "text: a mask that may name a GPU": pasted(said("no-devices"), variables={MASK: "3"}),
    "text: no nvidia-smi, and CUDA works": pasted(said("no-driver", by="shell"), torch=Torch(cuda_available=True)),
}

# Each is: the facts, the faults in order, and a piece of the first one's fix.
FAULTY = {
    "a GPU and no driver": (facts(driver=NO_DRIVER, distribution="ubuntu"), ["driver-missing"], "ubuntu-drivers"),
    "pascal and no driver": (
        facts(torch="2.14.1+cu126", gpus=(Gpu("GeForce GTX 1080"),), driver=NO_DRIVER, system="windows"),
        ["driver-missing"],
        "the 580 series",
    ),
    "wsl": (facts(gpus=None, wsl=True, driver=NO_DRIVER), ["driver-missing"], "Never install a Linux driver"),
    "secure boot": (facts(driver=Driver("not-loaded", secure_boot=True)), ["driver-missing"], "Secure Boot"),
    "no driver and no CUDA build": (
        facts(torch="2.14.1+cpu", driver=NO_DRIVER),
        ["driver-missing", "cpu-only-build"],
        "",
    ),
    "container": (facts(container=True, driver=NO_DRIVER), ["container-without-gpu"], "--gpus all"),
    "container without compute": (
        facts(container=True, driver=Driver("fine", "580.95", cuda_library=False)),
        ["container-without-gpu"],
        "compute,utility",
    ),
    "container on a host without a GPU": (facts(container=True, gpus=(), driver=NO_DRIVER), ["no-cuda-gpu"], "CPU"),
    "kaggle": (facts(torch="2.14.1+cpu", hosted="kaggle", gpus=(), driver=NO_DRIVER), ["no-cuda-gpu"], "Accelerator"),
    "salloc's shell": (
        facts(gpus=(), driver=NO_DRIVER, slurm=Slurm("8", 0, False, in_job=True)),
        ["scheduler-no-gpu"],
        "Put srun",
    ),
    "a granted node without a driver": (
        facts(driver=Driver("not-loaded"), slurm=Slurm("8", 1, True, in_job=True)),
        ["driver-missing"],
        "administrators",
    ),
    "cuda starts, but not in torch": (
        facts(torch=SEES_NONE, driver=Driver("fine", "580.95", cuda_error=0)),
        ["cuda-init-failed"],
        "--force-reinstall --no-deps torch==2.14.1+cu130",
    ),
    "fabric manager": (facts(driver=Driver("fine", "580.95", cuda_error=802)), ["cuda-init-failed"], "fabricmanager"),
    "radeon with a CUDA build": (facts(**RADEON), ["no-cuda-gpu"], "torch==2.14.1+rocm7.2"),
    "arc with a CPU build": (facts(torch="2.14.1+cpu", **ARC), ["no-cuda-gpu"], "torch==2.14.1+xpu"),
    "integrated graphics": (
        facts(torch="2.14.1+cpu", gpus=(Gpu("Iris Xe Graphics", "intel"),), driver=NO_DRIVER),
        ["no-cuda-gpu"],
        "No driver or reinstall would help",
    ),
    "cuda asked of a mac": (
        facts("run", None, symptoms=[said("not-compiled-with-cuda")], **APPLE),
        ["no-cuda-gpu"],
        "mps",
    ),
    "a mac's uv project without torch": (
        facts(torch=None, torch_missing=True, installer="uv-project", project="/p/pyproject.toml", **APPLE),
        ["torch-missing"],
        "gpuwhy fix --python python",
    ),
    "an AMD GPU of unknown model": (
        facts(gpus=(Gpu(vendor="amd"),), driver=NO_DRIVER),
        ["no-cuda-gpu"],
        "Only if the GPU is one of those, install PyTorch 2.14.1+rocm7.2",
    ),
    "cpu torchvision": (facts(packages={"torchvision": "0.29.1+cpu"}), ["companion-mismatch"], "0.29.1+cu130"),
    "torchaudio for another cuda": (facts(packages={"torchaudio": "2.11.0+cu128"}), ["companion-mismatch"], "+cu130"),
    "a toolkit's cudnn": (
        facts(
            symptoms=[said("library-clash", library="cudnn", reason="version")],
            variables={"LD_LIBRARY_PATH": "/cuda/lib64:/mine"},
            foreign_libraries=("/cuda/lib64",),
        ),
        ["library-conflict"],
        "export LD_LIBRARY_PATH=/mine",
    ),
    "quotes in cmd": (facts(system="windows", variables={MASK: '"0"'}), ["visible-devices-invalid"], f"set {MASK}=0"),
    "all in powershell": (
        facts(system="windows", shell="powershell", variables={MASK: "all"}),
        ["visible-devices-invalid"],
        f"Remove-Item Env:{MASK}",
    ),
    "a wrong separator": (facts(variables={MASK: "0;1"}, **TWO), ["visible-devices-invalid"], f"{MASK}=0,1"),
    "a mask in a Slurm job": (
        facts(variables={MASK: "3"}, slurm=Slurm("8", 1, True, in_job=True)),
        ["visible-devices-invalid"],
        "Remove the line that overwrites it",
    ),
    "a script names a GPU that is not there": (
        facts("run", SEES_NONE, {MASK: Setting("1", "script", LINE)}),
        ["visible-devices-invalid"],
        f'os.environ["{MASK}"] = "0"',
    ),
    "gpu_ids, as the job saw it": (
        facts("run", SEES_NONE, {MASK: config("[all]")}, launch=launched(gpu_ids=config("[all]"))),
        ["launcher-gpu-ids-invalid"],
        "gpu_ids: all",
    ),
    "gpu_ids by flag": (
        facts("run", SEES_NONE, {MASK: Setting("[0]", "launcher-flag")}),
        ["launcher-gpu-ids-invalid"],
        "--gpu_ids 0",
    ),
    "gpu_ids as a YAML list": (
        facts(launch=launched(gpu_ids=config("[0, 1]"), gpu_ids_is_text=False), **TWO),
        ["launcher-gpu-ids-invalid"],
        "gpu_ids: '0,1'",
    ),
    "gpu_ids counted from 1": (
        facts(launch=launched(gpu_ids=config("[1,2]")), **TWO),
        ["launcher-gpu-ids-invalid"],
        "gpu_ids: all",
    ),
    "use_cpu": (facts(launch=launched(use_cpu=config("True"))), ["launcher-forces-cpu"], "use_cpu: false"),
    "ACCELERATE_USE_CPU": (facts(variables={"ACCELERATE_USE_CPU": "1"}), ["launcher-forces-cpu"], "unset"),
    "text: a new GPU's name": (pasted(said("no-kernel-image"), gpus=(Gpu("RTX 5090"),)), ["gpu-too-new"], "+cu130"),
    "text: an old GPU's name": (pasted(said("no-kernel-image"), gpus=(Gpu("GTX 1060"),)), ["gpu-too-old"], "+cu126"),
    "text: no driver, and no word of a GPU": (pasted(said("no-driver", by="torch")), ["driver-missing"], "If this"),
}


@pytest.mark.parametrize("case", SOUND.values(), ids=SOUND)
def test_no_fault_is_invented(case):
    assert faults(case) == []


@pytest.mark.parametrize(("case", "expected", "advice"), FAULTY.values(), ids=FAULTY)
def test_a_fault_gets_its_cause_and_fix(case, expected, advice):
    assert faults(case) == expected
    fix = findings(case)[expected[0]].fix
    assert advice in " ".join([fix.text, *fix.commands, *(edit.code for edit in fix.edits)])


def test_the_shell_is_never_offered_as_the_fix_for_gpu_ids():
    fix = findings(FAULTY["gpu_ids, as the job saw it"][0])["launcher-gpu-ids-invalid"].fix
    assert (fix.commands, MASK in fix.text) == ((), False)


def test_a_late_mask_names_both_lines():
    late = LateSetting(Setting("1", "script", LINE), Location("/w/train.py", 3, "torch.cuda.is_available()"))
    finding = findings(facts("run", WORKING, launch=Launch(late=late), **TWO))["visible-devices-set-late"]
    assert (finding.severity, finding.location) == ("warning", LINE)
    assert "train.py:3" in finding.evidence[0]


def test_a_cause_that_text_only_suggests_is_called_likely():
    for name in ("text: a new GPU's name", "text: no driver, and no word of a GPU"):
        case, (expected,), _ = FAULTY[name]
        assert findings(case)[expected].confidence == "likely"


@pytest.mark.parametrize(
    ("changes", "calming"),
    [
        ({}, []),
        ({"toolkit": (11, 8)}, ["toolkit-version-irrelevant"]),
        ({"driver": Driver("fine", "595.58", (13, 2))}, ["toolkit-version-irrelevant"]),
        ({"system": "windows"}, ["task-manager-misleads"]),
        ({"gpus": (Gpu("T4", memory_bytes=100 << 20, memory_used_bytes=95 << 20),)}, ["high-memory-use-is-normal"]),
        ({"gpus": (Gpu("T4", index=0, cuda_index=1), Gpu("A100", index=1, cuda_index=0))}, ["gpu-order-differs"]),
    ],
)
def test_false_worries_are_calmed(changes, calming):
    found = findings(facts(torch=WORKING, **changes))
    assert (list(found), {finding.severity for finding in found.values()} - {"info"}) == (calming, set())
