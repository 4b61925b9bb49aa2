"""CUDA's less common paths: graphs, streams, allocators, sharded weights, and other drivers' habits."""

from pathlib import Path

import pytest

from gpuwhy.analyse import subjects
from support.catalogue import planted_jobs
from support.runs import place, same_both_ways, script, watch

JOBS = {job.name: job for job in planted_jobs("graphed", "uncommon")}
MIB = 1 << 20


@pytest.mark.timed
@pytest.mark.parametrize(
    ("name", "steps", "utilization"),
    [
        ("replayed", 1511, 1.0),
        ("replayed_starved", 71, 0.19),
        ("replayed_in_pieces", 90, 0.38),
        ("failed_capture", 60, 0.44),
        ("foreign_capture", 60, 0.44),
        ("stream_as_context", 50, 0.94),
        ("fsdp1_offload", 30, 0.36),
        ("fsdp2_offload", 30, 0.36),
    ],
)
def test_cause_line_and_utilization(card, name, steps, utilization):
    job = JOBS[name]
    run = watch(card("t4", "--fault", "nvml-unknown"), *job.command)
    assert (run.metrics["device"], run.metrics["steps"], run.report["unknown"]) == ("cuda:0", steps, []), run
    assert run.metrics["gpu_busy"] == pytest.approx(utilization, abs=0.12), run
    expected = [(job.cause, (job.file.name, job.blamed))] if job.cause else []
    assert [(finding["id"], place(finding)) for finding in run.problems[:1]] == expected, run


@pytest.mark.timed
def test_steps_that_the_host_queued_far_ahead_keep_their_length(gpu):
    run = watch(gpu, *JOBS["graphed_callable"].command)
    assert run.metrics["step_ms"] == pytest.approx(20.5, rel=0.1)
    assert run.metrics["max_batch_size"] is None  # a graph's memory is taken once, and no step shows it


@pytest.mark.timed
def test_an_allocator_that_counts_nothing_does_not_put_the_model_on_the_cpu(card):
    job = JOBS["async_allocator"]
    run = watch(card("a100"), *job.command)
    assert (run.ids[0], place(run.first)) == (job.cause, (job.file.name, job.blamed)), run


@pytest.mark.parametrize("blocking", [True, False])
def test_captures_of_another_library_are_never_spoilt(gpu, blocking):
    text = f"""
    import ctypes, time
    from planted import learn, on_gpu
    model, x = on_gpu(4)
    driver, stream, graph = ctypes.PyDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    driver.cuStreamCreate(ctypes.byref(stream), {int(not blocking)})
    for _ in range(40):
        learn(model, x)
        print(driver.cuStreamBeginCapture_v2(stream, 0), time.sleep(0.02))
        print(driver.cuStreamEndCapture(stream, ctypes.byref(graph)), x.sum().item())
    """
    run = same_both_ways(gpu, "python", script(gpu, text))
    assert (run.process.stdout, run.metrics["steps"]) == ("0 None\n0 0.0\n" * 40, 40)


def test_a_model_that_another_library_captures_is_left_alone(gpu):
    text = """
    import ctypes, torch
    from planted import on_gpu
    model, x = on_gpu(4)
    driver, graph, stream = ctypes.PyDLL("libcuda.so.1"), ctypes.c_void_p(), torch.cuda.Stream()
    handle = ctypes.c_void_p(stream.cuda_stream)
    with torch.no_grad(), torch.cuda.stream(stream):
        for _ in range(15):
            model(x).cpu()
            print(driver.cuStreamBeginCapture_v2(handle, 2), model(x).shape[0])
            print(driver.cuStreamEndCapture(handle, ctypes.byref(graph)))
    """
    run = same_both_ways(gpu, "python", script(gpu, text))
    assert (run.process.stdout, run.metrics["steps"]) == ("0 4\n0\n" * 15, 15)


def test_no_event_is_referred_to_weakly(gpu):
    """torch 2.11 leaves such a reference pointing at freed memory."""
    text = """
    import gc, weakref, torch
    from planted import learn, on_gpu
    model, x = on_gpu(5)
    for _ in range(15):
        learn(model, x).item()
    events = [one for one in gc.get_objects() if type(one) is torch.cuda.Event]
    print(len(events) > 0, sum(map(weakref.getweakrefcount, events)))
    """
    assert watch(gpu, "python", script(gpu, text)).process.stdout == "True 0\n"


@pytest.mark.simulated
@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
def test_a_slow_step_is_calibrated_in_short_kernels_on_its_own_gpu(simulate, device):
    text = f"""
    import time, torch
    longest, sleep = {{}}, torch._C._cuda_sleep

    def noted(nanoseconds):
        device = torch.cuda.current_device()
        longest[device] = max(longest.get(device, 0), nanoseconds / 1e9)
        sleep(nanoseconds)

    class Slow(torch.nn.Linear):
        def forward(self, x):
            time.sleep(0.2)
            return super().forward(x)

    torch._C._cuda_sleep = noted
    model, x = Slow(8, 8).to("{device}"), torch.zeros(8, device="{device}")
    for _ in range(11):
        model(x)
    print(*longest, 0.05 < max(longest.values()) < 0.11)
    """
    machine = simulate("2xt4")
    assert watch(machine, "python", script(machine, text)).process.stdout == f"{device[-1]} True\n"
    assert [len(gpu["processes"]) for gpu in machine.truth()["gpus"]] == [device == "cuda:0", device == "cuda:1"]


@pytest.mark.simulated
@pytest.mark.timed
def test_a_query_that_queues_a_marker_does_not_make_an_idle_gpu_busy(simulate):
    """As ROCm's does, on the first query after a launch."""
    text = """
    import time, torch
    launched, query = [], torch.cuda.Stream.query
    torch.cuda.Stream.query = lambda stream: query(stream) and not (launched and launched.pop())

    class Rows(torch.utils.data.Dataset):
        def __getitem__(self, index):
            time.sleep(0.005)
            return torch.zeros(8)

    model = torch.nn.Linear(8, 8).cuda()
    for x in torch.utils.data.DataLoader(Rows(), sampler=range(200)):
        model(x.cuda()).sum().backward()
        launched[:] = [True]
    """
    machine = simulate("t4", "--fault", "nvml-unknown")
    run = watch(machine, "python", script(machine, text))
    assert (run.metrics["gpu_busy"] < 0.1, run.ids[0]) == (True, "input-bound"), run


@pytest.mark.simulated
def test_a_rank_counts_only_its_own_shard(simulate):
    text = """
    import os, torch
    from torch.distributed.fsdp import fully_shard
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    model = fully_shard(torch.nn.Sequential(*[torch.nn.Linear(1024, 1024, bias=False) for _ in range(8)]).cuda())
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(12):
        model(torch.zeros(8, 1024, device="cuda")).sum().backward()
        optimizer.step()
    torch.distributed.destroy_process_group()
    """
    machine = simulate("2xa100")
    held = watch(machine, "torchrun", "--standalone", "--nproc-per-node", 2, script(machine, text)).metrics["memory"]
    assert held["optimizer_bytes"] == 32 * MIB
    assert held["parameters_bytes"] == 16 * MIB


@pytest.mark.simulated
def test_cudnns_search_is_no_part_of_the_steps_memory(simulate):
    text = """
    import sys, time, torch
    torch.backends.cudnn.benchmark = sys.argv[1] == "searching"
    model = torch.nn.Sequential(*[torch.nn.Conv2d(64, 64, 5, padding=2) for _ in range(3)]).cuda()
    for step in range(14):
        model(torch.zeros(8 - (step == 11), 64, 128, 128, device="cuda")).sum().backward()
    print(torch.cuda.max_memory_allocated(), time.sleep(0.2) or "")
    """
    machine = simulate("a100")
    plain, searching = (watch(machine, "python", script(machine, text), how) for how in ("plain", "searching"))
    assert int(searching.process.stdout) > 3 * int(plain.process.stdout)
    assert 0.6 < searching.metrics["max_batch_size"] / plain.metrics["max_batch_size"] <= 1
    held = [run.metrics["memory"]["activations_bytes"] for run in (plain, searching)]
    assert held[0] <= held[1] < 1.7 * held[0]


@pytest.mark.parametrize(
    "mixing",
    [
        "model = accelerate.Accelerator(mixed_precision='bf16').prepare(Net(40))",
        "model = torch.nn.Sequential(Net(40)).cuda(); model.forward = torch.autocast('cuda')(model.forward)",
    ],
)
def test_mixed_precision_inside_the_forward_pass_is_not_advised_again(card, mixing):
    text = f"import accelerate, torch\nfrom planted import Net, learn\n{mixing}\n"
    text += "for _ in range(20): learn(model, torch.zeros(4, 8, device='cuda')).item()"
    machine = card("a100")
    run = watch(machine, "python", script(machine, text))
    assert "mixed precision" not in str(run.finding("gpu-bound"))
    assert subjects([Path(run.metrics["record"])])[0].job.settings["autocast_dtype"] in ("bfloat16", "float16")
