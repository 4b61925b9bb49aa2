"""Traces with a planted cause, and their near misses."""

import pytest

from support import traces
from support.traces import Recorder, training


@pytest.fixture
def judged(explain, tmp_path):
    return lambda events, form="json", **head: explain(traces.write(tmp_path / "t.json", events, **head), form=form)


def advised(report):
    return [one["id"] for one in report["findings"] if one["severity"] != "info" or one["data"].get("speedup")]


def test_a_job_that_is_well_set_gets_no_advice(judged):
    report = judged(training())
    assert (report["status"], advised(report)) == ("healthy", [])
    assert "profiler slows the host" in report["notes"][0]


def test_gpu_time_has_its_kinds_and_rate_and_the_backward_pass_its_forwards_line(judged):
    report = judged(training())
    metrics, whole = report["metrics"], 20 * 650 + 20
    assert metrics["kernel_ms"] == pytest.approx(4 * whole / 1000)
    assert metrics["gpu_time"]["optimizer"] == pytest.approx(20 / whole, abs=1e-4)
    assert (metrics["tflops"], metrics["peak_tflops"]) == (pytest.approx(2 * 4096**3 / 600e6, abs=0.01), 312)
    lines = {row["location"]["line"]: row["share"] for row in report["gpu_lines"]}
    assert (lines[10], lines[20]) == pytest.approx((12000 / whole, 1000 / whole), abs=1e-4)
    assert [row["module"] for row in report["gpu_modules"]] == ["Projection", "Gate"]
    assert report["operators"][0]["shapes"] == [[4096, 4096]] * 2


def test_an_unknown_gpu_gets_no_peak(judged):
    metrics = judged(training(), device={**traces.A100, "name": "NVIDIA A1000"})["metrics"]
    assert (metrics["tflops"] > 200, metrics["peak_tflops"]) == (True, None)


@pytest.mark.parametrize(
    ("options", "cause", "place", "advice"),
    [
        ({"loading": 30_000}, "input-bound", "data.py", "num_workers=4"),
        ({"loading": 30_000, "workers": 2}, "input-bound", "data.py", "raise the DataLoader's num_workers"),
        ({"loading": 30_000, "marked": False}, "input-bound", "data.py", "num_workers=4"),
        ({"saving": 30_000}, "host-bound", "log.py", "Save less often"),
        ({"product": 3, "elementwise": 2, "layers": 40}, "launch-bound", "model.py", "larger batch"),
        ({"elementwise": 900}, "memory-bound-kernels", "model.py", "torch.compile"),
        ({"exchange": 9000, "passes": 4}, "communication-bound", None, "only in the last backward pass"),
        ({"exchange_last": 30_000, "passes": 4}, "communication-bound", None, "more work between exchanges"),
    ],
)
def test_the_planted_cause_is_named(judged, options, cause, place, advice):
    report = judged(training(**options))
    finding = report["findings"][0]
    assert advised(report) == [cause]
    assert (finding["location"] or {}).get("file") == place
    assert advice in " ".join((finding["fix"]["text"], *finding["fix"]["alternatives"]))


def test_the_gain_of_no_sync_is_what_it_gives(judged):
    before, after = (judged(training(passes=4, **{name: 9000})) for name in ("exchange", "exchange_last"))
    gain = before["metrics"]["step_ms"] / after["metrics"]["step_ms"]
    assert before["findings"][0]["data"]["speedup"] == pytest.approx(gain, rel=0.02)


@pytest.mark.parametrize(("loading", "words"), [(3500, "with fewer memory-bound kernels"), (30_000, "is idle")])
def test_the_verdict_names_the_largest_gain(judged, loading, words):
    assert words in judged(training(elementwise=900, loading=loading))["verdict"]


def test_compiled_code_is_not_told_to_compile(judged):
    events = training(elementwise=900)
    for event in events:
        event["name"] = event["name"].replace(traces.ELEMENTWISE, "triton_poi_fused_mul_0")
    assert advised(judged(events)) == []


def test_a_first_step_of_warm_up_is_left_out(judged):
    recorder = Recorder()
    for number in range(5):
        recorder.step(number, saving=0 if number else 500_000)
    report = judged(recorder.events)
    assert (report["status"], report["metrics"]["steps"]) == ("healthy", 4)


def one_pause():
    recorder = Recorder()
    for number in range(5):
        recorder.step(number, saving=200_000 * (number == 2))
    return recorder.events


def lost_kernels():
    recorder = Recorder()
    for _ in range(3):
        recorder.forward(10, 600, 50)
        recorder.wait(longer=50_000)
    return recorder.events


def two_gpus():
    events = training()
    for event in [event for event in events if event["cat"] == "kernel"][::4]:
        event["args"]["device"] = 1
    return events


@pytest.mark.parametrize(
    ("events", "why"),
    [
        (lambda: training(steps=1, layers=1), "only 5 of the 20 kernels"),
        (one_pause, "one pause"),
        (lost_kernels, "shows no work"),
        (lambda: [one for one in training() if one["name"] != traces.GEMM], "have no kernel in it"),
        (two_gpus, "drives 2 GPUs"),
        (lambda: [one for one in training(steps=1, saving=50_000) if "Loader" not in one["name"]], "on the CPU alone"),
    ],
)
def test_what_cannot_support_a_verdict_is_unknown(judged, events, why):
    report = judged(events())
    assert (report["status"], advised(report)) == ("unknown", [])
    assert why in report["verdict"]


def test_kernels_alone_give_the_breakdown_and_no_cause(judged):
    report = judged([event for event in training(loading=30_000) if event["cat"] == "kernel"])
    assert (report["status"], report["findings"]) == ("unknown", [])
    assert report["metrics"]["gpu_time"]["matmul"] == pytest.approx(0.92, abs=0.01)


def test_a_backward_pass_whose_forward_is_not_in_the_trace(judged):
    events = [event for event in training() if event["tid"] != traces.MAIN or "Step#" in event["name"]]
    assert judged(events)["metrics"]["trains"]


def test_the_rank_that_the_others_wait_for_is_judged(explain, tmp_path):
    for rank in range(3):
        options = {"loading": 30_000, "exchange": 500} if rank == 1 else {"exchange": 30_500}
        traces.write(tmp_path / f"rank{rank}.json.gz", training(**options), rank=rank, world=3)
    (tmp_path / "config.json").write_text("{}")
    report = explain(tmp_path)
    assert advised(report) == ["rank-straggler", "input-bound"]
    assert report["verdict"].endswith("the others wait for rank 1.")
    assert report["findings"][0]["summary"].startswith("Rank 1 of 3 holds back")


def test_ranks_that_all_wait_are_bound_by_communication(explain, tmp_path):
    for rank in range(2):
        traces.write(tmp_path / f"rank{rank}.json", training(exchange=30_000), rank=rank)
    report = explain(tmp_path)
    assert advised(report) == ["communication-bound"]
    assert "slower rank" not in str(report["findings"][0]["evidence"])


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_text_in_a_trace_stays_text(judged, form):
    events, hostile = training(), "\x1b[2J<script>alert(1)</script>```"
    for event in events:
        event["name"] = event["name"].replace("Projection", hostile).replace("model.py", f"{hostile}.py")
    printed = judged(events, form, device={**traces.A100, "name": hostile})
    assert ("GPU time" in printed, "alert(1)" in printed, "\x1b" in printed) == (True, True, False)
    assert form != "html" or "<script>alert" not in printed
    assert form != "markdown" or "</script>```" not in printed


def repeated(*operators):
    recorder = Recorder()
    for number in range(3):
        with recorder.mark(f"ProfilerStep#{number}"):
            for name, kernel, length, marked in operators * 10:
                with recorder.mark(marked):
                    recorder.operator(name, kernel, length)
            recorder.item()
    for event in recorder.events:
        if event["name"] in ("aten::convolution", "aten::_softmax"):
            event["args"]["Input Dims"] = [[8, 8, 512, 512]]
    return recorder.events


PRODUCT = ("aten::mm", traces.GEMM, 600, "forward")


@pytest.mark.parametrize(
    ("operator", "advice"),
    [
        (("aten::_foreach_addcdiv_", "multi_tensor_apply_kernel", 300, "Optimizer.step#AdamW.step"), "fused=True"),
        (("aten::_fused_adamw_", "multi_tensor_apply_kernel", 300, "Optimizer.step#AdamW.step"), None),
        (("aten::convolution", "nchwToNhwcKernel", 150, "forward"), "channels_last"),
        (("aten::convolution", "sm80_xmma_fprop_implicit_gemm", 150, "forward"), None),
        (("aten::_softmax", "softmax_warp_forward", 900, "forward"), None),
    ],
)
def test_each_kind_of_memory_bound_kernel_has_its_own_fix(judged, operator, advice):
    findings = judged(repeated(PRODUCT, operator))["findings"]
    fixes = [one["fix"]["text"] for one in findings if one["id"] == "memory-bound-kernels"]
    assert [advice in fix for fix in fixes] == [True] if advice else fixes == []
