"""A job cannot tell that it is watched, and is still understood."""

from pathlib import Path

import pytest

from gpuwhy.analyse import subjects
from gpuwhy.record import events
from support.catalogue import JOBS
from support.runs import place, same_both_ways, script, watch


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_varied_programs_print_the_same(gpu, device):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    quiet = {"TORCH_CPP_LOG_LEVEL": "ERROR"}  # the allocator's warning of a failure holds the time of day
    run = same_both_ways(gpu, "python", JOBS / "varied.py", env={**hidden, **quiet})
    assert run.process.stdout.endswith("exceptions_from_a_signal_handler 0\n")


@pytest.mark.parametrize("framework", ["accelerate", "lightning", "fastai.learner", "mmengine.runner"])
def test_a_framework_may_be_imported_before_torch(gpu, framework):
    text = f"""
    import {framework}
    import torch, accelerate
    accelerator = accelerate.Accelerator(cpu=True)
    model = accelerator.prepare(torch.nn.Linear(2048, 2048))
    for _ in range(12):
        accelerator.backward(model(torch.zeros(64, 2048)).sum())
    """
    run = watch(gpu, "python", script(gpu, text))
    assert (run.report["unknown"], run.first["id"], place(run.first)) == ([], "model-on-cpu", ("train.py", 3)), run


@pytest.mark.timed
def test_a_scripted_model_is_judged(gpu):
    text = """
    import time, torch

    class Rows(torch.utils.data.Dataset):
        def __getitem__(self, index):
            time.sleep(0.03)
            return torch.zeros(8)

    model = torch.jit.script(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 2)).cuda())
    for x in torch.utils.data.DataLoader(Rows(), sampler=range(30)):
        model(x.cuda()).sum().backward()
    """
    run = watch(gpu, "python", script(gpu, text))
    assert (run.metrics["steps"], run.ids, place(run.first)) == (30, ["input-bound"], ("train.py", 5)), run


ROLLOUT = """
import torch
first, second = torch.nn.Linear(8, 8).cuda(), torch.nn.Linear(8, 8).cuda()
x = torch.zeros(1, 8, device="cuda")
for episode in range(60):
    with torch.no_grad():
        for _ in range(50 + episode):
            second(first(x))
    second(first(x)).sum().backward()
"""
DECODER = """
import torch
cell, x = torch.nn.Linear(8, 8).cuda(), torch.zeros(1, 8, device="cuda")
for step in range(120):
    state = x
    for _ in range(200 + step):
        state = cell(state)
    state.sum().backward()
"""


@pytest.mark.parametrize(
    ("text", "steps"), [(ROLLOUT, sum(range(50, 110)) + 60), (DECODER, 120)], ids=["rollout", "rnn"]
)
def test_loops_of_many_small_calls_are_counted(gpu, text, steps):
    run = watch(gpu, "python", script(gpu, text))
    assert (run.metrics["trains"], run.report["unknown"]) == (True, [])
    assert run.metrics["steps"] == pytest.approx(steps, rel=0.005)


@pytest.mark.timed
def test_a_model_that_is_made_for_each_request_is_blamed_for_that(gpu):
    text = """
    import torch

    def handle(request):
        model = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024) for _ in range(8)])
        return model.cuda()(request).sum().item()

    with torch.no_grad():
        for _ in range(25):
            handle(torch.zeros(1, 1024, device="cuda"))
    """
    run = watch(gpu, "python", script(gpu, text))
    assert (run.metrics["steps"], run.ids[0], place(run.first)) == (25, "host-bound", ("train.py", 4)), run
    assert "load its weights once" in run.words


def test_a_signal_during_the_first_call_of_a_model_does_not_blind_the_probe(gpu):
    text = """
    import signal, torch
    from planted import learn, on_gpu
    model, x = on_gpu(5)
    describe = torch.cuda.get_device_properties

    def interrupted(device):
        torch.cuda.get_device_properties = describe
        signal.raise_signal(signal.SIGALRM)

    signal.signal(signal.SIGALRM, lambda number, frame: 1 / 0)
    torch.cuda.get_device_properties = interrupted
    for _ in range(21):
        try:
            learn(model, x).item()
        except ZeroDivisionError:
            print("interrupted")
    """
    run = watch(gpu, "python", script(gpu, text))
    assert (run.process.stdout, run.metrics["steps"], run.report["unknown"]) == ("interrupted\n", 20, [])
    assert len(run.metrics["gpus"]) == 1


@pytest.mark.parametrize("once", ["script", "compile"])
def test_observing_the_layers_changes_nothing(gpu, once):
    run = same_both_ways(gpu, "python", JOBS / "observed.py", once, "2")
    observed = subjects([Path(run.metrics["record"])])[0].process.all(events.Layers)
    assert (run.metrics["steps"], len(observed) > 0) == (16, once == "script"), run


def test_timing_the_operators_keeps_the_job_whole(gpu):
    """An error's traceback passes through the mode, which is why an ordinary run uses none."""
    command = ("python", JOBS / "observed.py", "script,compile", "12")
    bare, run = gpu.run(*command), watch(gpu, *command, options=["--profile"])
    printed = [[line.partition(" ['forward'")[0] for line in one.stdout.splitlines()] for one in (bare, run.process)]
    assert (printed[1], run.report["unknown"]) == (printed[0], [])
    assert run.process.stdout.count("['forward'") == bare.stdout.count("['forward'") == 16
