"""`gpuwhy gpus` and `gpuwhy run --gpu`, on a machine with unlike GPUs."""

import ast
import contextlib
import getpass
import json
import subprocess

import pytest

from support.catalogue import JOBS
from support.machines import GPUWHY
from support.runs import script, watch
from support.tenants import NAMES, holding

pytestmark = pytest.mark.simulated

A100 = "A100-SXM4-40GB"
SLURM = {"SLURM_JOB_ID": "none", "SLURM_JOB_GPUS": "0,2", "CUDA_VISIBLE_DEVICES": "0,2"}


def listed(machine, **options):
    return json.loads(machine.gpuwhy("gpus", "--format", "json", **options).stdout)


def given(machine, spec, first="", **options):
    done = machine.gpuwhy("run", "--gpu", spec, "--", "python", "-c", first + NAMES, **options)
    assert done.returncode == 0, done.stderr
    return ast.literal_eval(done.stdout)


def test_gpus_gives_both_numberings_and_the_users(cards):
    machine = cards()
    with holding(machine, 2, 3000) as tenant:
        report, text, post = listed(machine), machine.gpuwhy("gpus"), machine.gpuwhy("gpus", "--format", "markdown")
    rows = report["gpus"]
    assert [(row["index"], row["cuda_index"], row["busy"]) for row in rows] == [(0, 2, 0), (1, 0, 0), (2, 1, 0)]
    assert all(row["uuid"] in machine.run("nvidia-smi", "-L").stdout.splitlines()[row["index"]] for row in rows)
    [process] = rows[2]["processes"]
    assert (process["pid"], process["user"], process["memory_bytes"] >> 20) == (tenant.pid, getpass.getuser(), 3102)
    assert [finding["id"] for finding in report["findings"]] == ["gpu-order-differs"]
    assert (text.returncode, "cuda:0 is nvidia-smi's GPU 1" in text.stdout) == (0, True)
    assert all(word in text.stdout for word in (f"pid {tenant.pid}", "11.7 of 15.0 GiB", rows[0]["uuid"][:12]))
    assert "Tesla T4" in post.stdout and "GPU-" not in post.stdout and f"pid {tenant.pid}" not in post.stdout


def test_gpus_numbers_the_cards_as_this_environment_does(cards):
    machine = cards()
    in_order = listed(machine, env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
    assert ([row["cuda_index"] for row in in_order["gpus"]], in_order["findings"]) == ([0, 1, 2], [])
    masked = listed(machine, env={"CUDA_VISIBLE_DEVICES": "2"})
    assert [row["cuda_index"] for row in masked["gpus"]] == [0, None, None]
    assert "2 in CUDA_VISIBLE_DEVICES is nvidia-smi's GPU 0" in masked["verdict"]
    hidden = machine.gpuwhy("gpus", env={"CUDA_VISIBLE_DEVICES": "all"})
    assert (hidden.returncode, "[visible-devices-invalid]" in hidden.stdout) == (1, True)


def test_a_broken_driver_is_named_and_nothing_starts(cards):
    machine = cards("t4", "--fault", "mismatch")
    assert listed(machine)["findings"][0]["id"] == "driver-library-mismatch"
    done = machine.gpuwhy("run", "--gpu", "0", "--", "echo", "started")
    assert (done.returncode, done.stdout, "gpuwhy check" in done.stderr) == (2, "", True)


def test_every_kind_of_spec_gives_exactly_its_cards(cards):
    machine = cards()
    uuid = listed(machine)["gpus"][2]["uuid"]
    wanted = {"0": ["1650"], "2,0": ["T4", "1650"], uuid: ["T4"], "gtx": ["1650"], "free": [A100]}
    assert {spec: given(machine, spec, env={"CUDA_VISIBLE_DEVICES": "-1"}) for spec in wanted} == wanted
    with holding(machine, 1, 8000):
        assert (given(machine, "free"), given(machine, "free:2")) == (["T4"], ["1650", "T4"])


def test_the_choice_beats_the_scripts_own_but_lets_it_be_narrowed(cards):
    machine = cards()
    sets = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = '{}'; os.environ['CUDA_DEVICE_ORDER'] = 'FASTEST_FIRST'"
    assert given(machine, "2", sets.format("0")) == ["T4"]
    assert given(machine, "0,2", sets.format("2")) == ["T4"]
    assert given(machine, "2", "import gpuwhy; gpuwhy.use_gpu(0)") == ["T4"]


@pytest.mark.parametrize(
    ("spec", "env", "problem"),
    [("3", {}, "matches no GPU"), ("nvidia", {}, "matches 2 GPUs"), ("1", SLURM, "Slurm granted")],
)
def test_a_bad_spec_lists_the_choices_and_starts_nothing(cards, spec, env, problem):
    done = cards().gpuwhy("run", "--gpu", spec, "--", "echo", "started", env=env)
    assert (done.returncode, done.stdout) == (2, "")
    assert all(words in done.stderr for words in (problem, "GTX 1650", A100, "Tesla T4"))


def test_free_stays_within_what_slurm_granted(cards):
    assert given(cards(), "free", env=SLURM) == ["T4"]


def test_jobs_started_together_get_different_cards(cards):
    machine = cards("2xt4")
    job = "import os, sys; print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); sys.stdin.read()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = (*GPUWHY, "run", "--gpu", "free", "--", "python", "-c", job)
    with contextlib.ExitStack() as running:
        jobs = [running.enter_context(machine.start(*command, **pipes)) for _ in range(2)]
        assert sorted(job.stdout.readline() for job in jobs) == ["0\n", "1\n"]
        assert "Another job has chosen the same" in machine.run(*command).stderr
        for job in jobs:
            job.communicate()
    assert "Another job" not in machine.run(*command).stderr


ACCELERATED = """
    import torch
    from accelerate import Accelerator

    accelerator = Accelerator()
    model = accelerator.prepare(torch.nn.Linear(8, 2))
    for _ in range(3):
        accelerator.backward(model(torch.zeros(4, 8, device=accelerator.device)).sum())
    print(accelerator.num_processes, torch.cuda.device_count())
"""
CONFIG = """\
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: 0,1,7
mixed_precision: 'no'
num_machines: 1
num_processes: 2
use_cpu: true
"""


def test_the_choice_beats_accelerates_config(cards):
    machine = cards()
    script(machine, ACCELERATED)
    (machine.folder / "config.yaml").write_text(CONFIG)

    run = watch(machine, "sh", "-c", "accelerate launch --config_file config.yaml train.py", options=("--gpu", "2"))

    assert (run.process.stdout, run.ids) == ("1 1\n", [])
    assert [bool(gpu["processes"]) for gpu in machine.truth()["gpus"]] == [False, False, True]
    assert "GPU 2 in nvidia-smi" in run.report["verdict"]
    assert "--gpu overrides Accelerate's config: gpu_ids" in run.process.stderr
    assert (machine.folder / "config.yaml").read_text() == CONFIG


@pytest.mark.timed
def test_the_proof_keeps_to_the_chosen_cards_in_their_order(cards):
    loop = "import portable; portable.train('cuda:1', 0, batches=20)"
    machine = cards()
    run = watch(machine, "python", script(machine, loop), options=("--gpu", "2,0"), env={"PYTHONPATH": str(JOBS)})
    assert run.finding("input-bound")["fix"]["proof"].startswith("gpuwhy tune --gpu 2,0 -- python ")
