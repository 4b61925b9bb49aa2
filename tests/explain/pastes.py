"""Pastes written after the tools' own formats, and ways to ask about them."""

import io

from gpuwhy import render
from gpuwhy.parse.clean import clean
from gpuwhy.parse.facts import facts_of
from gpuwhy.parse.paste import Paste
from gpuwhy.reports.explain.report import explain

NO_GPUS = "RuntimeError: No CUDA GPUs are available\n"
NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
NO_DRIVER = "RuntimeError: Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU\n"
NOT_COMPILED = "AssertionError: Torch not compiled with CUDA enabled\n"
MIXED = "RuntimeError: Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!\n"


def problems(report):
    return [finding.id for finding in report.findings if finding.severity != "info"]


def causes(text):
    report = explain(text)
    assert not [line for line in report.unknown if "bug in gpuwhy" in line]
    return problems(report)


def finding(text):
    [only] = [finding for finding in explain(text).findings if finding.severity != "info"]
    return only


def facts(text):
    return facts_of(Paste(clean(text)), text)


def rendered(report, form):
    stream = io.StringIO()
    render.write(report, stream, form)
    return stream.getvalue()


def out_of_memory(asked, total, free, tensors, cached, processes=""):
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {asked}. GPU 0 has a total capacity of {total} "
        f"of which {free} is free. {processes}Of the allocated memory {tensors} is allocated by PyTorch, and {cached} "
        "is reserved by PyTorch but unallocated. If reserved but unallocated memory is large try setting "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.\n"
    )


def collect_env(torch="2.7.1+cu126", cuda="12.6", available=True, card="NVIDIA GeForce RTX 4070", driver="560.94"):
    return f"""\
PyTorch version: {torch}
Is debug build: False
CUDA used to build PyTorch: {cuda}
ROCM used to build PyTorch: N/A

OS: Ubuntu 24.04.1 LTS (x86_64)
Python version: 3.12.4 (main, Jun  6 2024, 18:26:44) [GCC 13.2.0] (64-bit runtime)
Is CUDA available: {available}
CUDA runtime version: Could not collect
GPU models and configuration: {f"GPU 0: {card}" if card else driver}
Nvidia driver version: {driver}
cuDNN version: Could not collect

CPU:
Model name: AMD Ryzen 7 5800H with Radeon Graphics

Versions of relevant libraries:
[pip3] torch=={torch}
"""


def csv_log(shares, heat=60):
    rows = [
        f"2026/03/01 10:00:{second:02}.125, NVIDIA RTX A4000, {share} %, 9000 MiB, {heat}, 88.25 W"
        for second, share in enumerate(shares)
    ]
    return "\n".join(
        ["timestamp, name, utilization.gpu [%], memory.used [MiB], temperature.gpu, power.draw [W]", *rows, ""]
    )


def mmengine_log(step, data):
    return "".join(
        f"03/01 10:0{line}:00 - mmengine - INFO - Epoch(train)  [1][{50 * line:3}/900]  lr: 1.0000e-03  eta: 1:00:00  "
        f"time: {step:.4f}  data_time: {data:.4f}  memory: 5120  loss: 0.5\n"
        for line in range(1, 7)
    )


BURSTS = [90, 0, 0, 85, 0, 2, 0, 95, 0, 0, 70, 0, 0, 88]
ACCELERATE = """\
compute_environment: LOCAL_MACHINE
distributed_type: 'NO'
gpu_ids: {}
machine_rank: 0
num_processes: 1
use_cpu: {}
"""
QUERY = """\
==============NVSMI LOG==============

Driver Version                            : 550.54.14
CUDA Version                              : 12.4

Attached GPUs                             : 1
GPU 00000000:01:00.0
    Performance State                     : P2
    Clocks Event Reasons
        Idle                              : {idle}
        SW Power Cap                      : {cap}
        HW Slowdown                       : Not Active
            HW Thermal Slowdown           : Not Active
            HW Power Brake Slowdown       : Not Active
        SW Thermal Slowdown               : {thermal}
    Clocks
        Graphics                          : {clock} MHz
        SM                                : {clock} MHz
    Max Clocks
        Graphics                          : 2100 MHz
"""


def query(clock, idle="Not Active", cap="Not Active", thermal="Not Active"):
    return QUERY.format(clock=clock, idle=idle, cap=cap, thermal=thermal)


TRACEBACK = """\
Traceback (most recent call last):
  File "/home/ada/work/train.py", line 40, in <module>
    loss = model(batch)
  File "/home/ada/venv/lib/python3.12/site-packages/torch/nn/modules/linear.py", line 125, in forward
    return F.linear(input, self.weight, self.bias)
"""
TABLE = """\
+-----------------------------------------------------------------------------------------+
| NVIDIA-SMI 535.104.05             Driver Version: 535.104.05     CUDA Version: 12.2     |
|-----------------------------------------+------------------------+----------------------+
| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |
|=========================================+========================+======================|
|   0  NVIDIA GeForce RTX 3090        Off |   00000000:01:00.0 Off |                  N/A |
| 55%   64C    P2            310W /  350W |   20100MiB /  24576MiB |     97%      Default |
+-----------------------------------------+------------------------+----------------------+
| Processes:                                                                              |
"""

# One of each kind of text, with its cause.
CASES = {
    "traceback": (TRACEBACK + MIXED, ["device-mismatch"]),
    "memory": (out_of_memory("1.00 GiB", "23.60 GiB", "200.00 MiB", "6.00 GiB", "90.00 MiB"), ["oom-other-process"]),
    "warning": (
        "UserWarning: \nNVIDIA GeForce RTX 5080 with CUDA capability sm_120 is not compatible with the current PyTorch "
        "installation.\nThe current PyTorch install supports CUDA capabilities sm_50 sm_60 sm_70 sm_80 sm_90.\n",
        ["gpu-too-new"],
    ),
    "cpu build": (collect_env("2.7.1+cpu", "None", False), ["cpu-only-build"]),
    "sound build": (collect_env(), []),
    "table and prompt": (
        TABLE + ">>> torch.__version__\n'2.12.1+cu130'\n>>> torch.cuda.is_available()\nFalse\n",
        ["driver-too-old"],
    ),
    "busy table": (TABLE, []),
    "bursts": (csv_log(BURSTS), ["input-bound"]),
    "query": (query(600, thermal="Active"), ["gpu-throttled"]),
    "starved log": (mmengine_log(0.8, 0.6), ["input-bound"]),
    "fed log": (mmengine_log(0.8, 0.01), []),
    "config": (ACCELERATE.format("'[all]'", "false"), ["launcher-gpu-ids-invalid"]),
    "sound config": (ACCELERATE.format("all", "false"), []),
    "variable": ('export CUDA_VISIBLE_DEVICES=""\npython train.py\n' + NO_GPUS, ["visible-devices-empty"]),
    "job script": (
        "#!/bin/bash\n#SBATCH -p gpu\n#SBATCH --time=1:00:00\npython train.py\n" + NO_GPUS,
        ["scheduler-no-gpu"],
    ),
    "variable before a command": ("CUDA_VISIBLE_DEVICES= $PYTHON train.py\n" + NO_GPUS, ["visible-devices-empty"]),
    "prose": ("I have a GTX 1060 on Windows.\n" + NO_KERNEL, ["gpu-too-old"]),
}
