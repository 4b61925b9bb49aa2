"""Real frameworks: the finding, and that its printed advice fixes the job."""

import pytest

from support import advice
from support.catalogue import planted_jobs
from support.runs import editable_copy, line_of, place, script, watch

MISPLACED = {job.name: job for job in planted_jobs("misplaced")}
OF_A_TINY_JOB = {"launch-bound", "sync-stall", "host-bound", "input-bound", "cpu-oversubscribed"}
SAID = {
    "never_moved": "not on the GPU when it is called",
    "accelerator_on_cpu": "asked for by name",
    "lightning_on_cpu": "asked for by name",
    "pipeline_on_cpu": "asked for by name",
    "loaded_learner": "each fit moves it back",
    "trainer_takes_both": "8 samples where the arguments say 4",
    "no_such_card": "There is no GPU 3",
    "chosen_too_late": "assert torch.cuda.is_available()",
    "plain_attribute": "self.scale is on the CPU: it is a plain attribute",
    "python_list": "self.blocks are on the CPU",
    "result_thrown_away": "batch is on the CPU: the result of its .to() was thrown away",
}


def diagnosed(machine, job, **options):
    run = watch(machine, *job.command, code=None, **options)
    assert (run.first["id"], place(run.first)) == (job.cause, (job.file.name, job.blamed)), run
    return run


@pytest.mark.timed
@pytest.mark.parametrize("job", planted_jobs("driven"), ids=lambda job: job.name)
def test_a_starved_job_is_cured_in_its_frameworks_own_terms(job, gpu):
    job, long_steps = editable_copy(gpu, job), {"PLANTED_GPU_MS": "100"}
    before = diagnosed(gpu, job, env=long_steps)
    assert job.name == f"with_{before.metrics['framework'].lower()}".replace("transformers", "trainer")

    advice.apply(before.first)

    after = watch(gpu, *job.command, env={**long_steps, "PLANTED_BATCHES": "48"})  # or the workers' start weighs much
    # Where an idle core wakes slowly, taking a batch from a worker can itself cost 15 ms.
    assert "input-bound" not in after.ids or after.finding("input-bound")["data"]["speedup"] < 1.4, after
    assert after.metrics["step_ms"] < 0.65 * before.metrics["step_ms"]


@pytest.mark.parametrize("name", SAID)
def test_a_misplaced_job_is_cured(name, card):
    machine = card(MISPLACED[name].gpus)
    job = editable_copy(machine, MISPLACED[name])
    before = diagnosed(machine, job)
    assert SAID[name] in before.words
    assert before.first["severity"] == (
        "error" if job.cause in ("device-mismatch", "visible-devices-invalid") else "warning"
    )

    variables = advice.apply(before.first)

    after = watch(machine, *job.command, env=variables)
    assert after.metrics["device"] == "cuda:0"
    assert len(after.metrics["gpus"]) == 1
    assert set(after.ids) <= OF_A_TINY_JOB, after
    if name == "chosen_too_late":
        assert (before.metrics["gpus"][0]["index"], after.metrics["gpus"][0]["index"]) == (0, 1)


def test_spilled_weights_are_named_and_fit_once_they_are_smaller(gpu):
    job = editable_copy(gpu, MISPLACED["spilled_weights"])
    assert "in RAM" in diagnosed(gpu, job).words

    job.file.write_text(job.file.read_text().replace("device_map=placement", 'device_map="auto", dtype=torch.float16'))

    assert "model-offloaded" not in watch(gpu, *job.command).ids


def test_a_renumbered_card_is_explained(card):
    machine = card("2xt4")
    job = editable_copy(machine, MISPLACED["renumbered"])
    words = diagnosed(machine, job).words
    assert "asks for cuda:1, but it sees only 1 GPU" in words
    assert "GPU 1 is cuda:0" in words
    assert "Use cuda:0" in words

    job.file.write_text(job.file.read_text().replace("cuda:1", "cuda:0"))

    after = watch(machine, *job.command)
    assert "GPU 1 in nvidia-smi" in after.report["verdict"]


ACCELERATED = """
    import torch
    from accelerate import Accelerator

    accelerator = Accelerator()
    model = accelerator.prepare(torch.nn.Linear(8, 2))
    for _ in range(12):
        if accelerator.device.type == "cuda":
            torch.cuda._sleep(50_000_000)
        accelerator.backward(model(torch.zeros(4, 8, device=accelerator.device)).sum())
"""


def test_bracketed_gpu_ids_are_followed_to_their_line(gpu):
    train = script(gpu, ACCELERATED)
    config = gpu.home / ".cache/huggingface/accelerate/default_config.yaml"
    config.parent.mkdir(parents=True)
    config.write_text(
        "compute_environment: LOCAL_MACHINE\ndistributed_type: 'NO'\ngpu_ids: '[all]'\nnum_processes: 1\n"
    )
    launcher = script(gpu, "#!/bin/sh\naccelerate launch train.py\n", "launch.sh")

    broken = watch(gpu, "sh", launcher, env={"CUDA_VISIBLE_DEVICES": "0"})

    assert (broken.ids[0], place(broken.first)) == ("launcher-gpu-ids-invalid", (config.name, 3)), broken
    assert broken.metrics["device"] == "cpu"
    assert "model-on-cpu" not in broken.ids
    assert not broken.first["fix"]["commands"]

    overridden = watch(gpu, "accelerate", "launch", "--gpu_ids", "all", train)
    assert overridden.metrics["device"] == "cuda:0" and set(overridden.ids) <= OF_A_TINY_JOB, overridden

    advice.apply(broken.first)
    cured = watch(gpu, "accelerate", "launch", train)
    assert cured.metrics["device"] == "cuda:0" and set(cured.ids) <= OF_A_TINY_JOB, cured


@pytest.mark.simulated
def test_data_parallel_that_the_job_asks_for_is_not_warned_of(simulate):
    machine = simulate("2xt4")
    train = script(
        machine,
        """
        import torch
        from planted import Net, learn
        model = torch.nn.DataParallel(Net(40).cuda())
        for _ in range(14):
            learn(model, torch.zeros(4, 8, device="cuda"))
        """,
    )
    run = watch(machine, "python", train)
    assert "implicit-data-parallel" not in run.ids
    assert ([gpu["index"] for gpu in run.metrics["gpus"]], run.metrics["steps"]) == ([0, 1], 14)


@pytest.mark.simulated
def test_trainer_under_torchrun_uses_both_cards_well(simulate):
    machine, job = simulate("2xt4"), MISPLACED["trainer_takes_both"]
    run = watch(machine, "torchrun", "--nproc_per_node=2", "--master_addr=127.0.0.1", job.file, job.name)
    assert "implicit-data-parallel" not in run.ids, run
    assert sorted(gpu["index"] for gpu in run.metrics["gpus"]) == [0, 1]


@pytest.mark.simulated
def test_the_physical_card_is_named_when_the_numberings_differ(simulate):
    machine = simulate("gtx1650,a100")
    run = watch(machine, "python", planted_jobs("healthy")[0].file, "inference", options=("--steps", "3"))
    assert [(gpu["index"], gpu["cuda_index"]) for gpu in run.metrics["gpus"]] == [(1, 0)]
    assert "A100" in run.report["verdict"]


def test_a_framework_that_is_not_understood_costs_only_the_advice(gpu):
    (gpu.folder / "transformers").mkdir()
    (gpu.folder / "transformers/__init__.py").touch()
    (gpu.folder / "transformers/trainer.py").write_text("class Coach: pass\n")
    train = script(
        gpu,
        """
        import torch, transformers.trainer
        model = torch.nn.Linear(8, 2)
        for _ in range(12):
            model(torch.zeros(8))
        """,
    )
    run = watch(gpu, "python", train)
    assert (run.ids[0], place(run.first)) == ("model-on-cpu", ("train.py", line_of(train, "Linear")))
    assert any("trainer" in line for line in run.report["unknown"])
