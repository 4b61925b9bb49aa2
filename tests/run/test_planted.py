"""A live job for each cause, with no NVML to lean on. tests/acceptance replays the other planted jobs."""

from pathlib import Path

import pytest

from gpuwhy.analyse import subjects
from gpuwhy.analyse.steady import steady_part
from support.catalogue import planted_jobs
from support.runs import place, watch
from support.truth import SimulatedKernels, kernel_seconds

pytestmark = [pytest.mark.timed, pytest.mark.simulated]

LIVE = (
    *("hidden_loader", "host_far_ahead", "one_pause", "computing_workers", "no_loader", "restarting_workers"),
    *("slow_disk", "pinned_workers", "long_json_over_kernels", "side_stream", "in_a_thread", "item_in_a_loop"),
    *("mask_before_launching", "large_upload", "anomaly_detection", "growing_history", "resnet50_small_batch"),
)
JOBS = {job.name: job for job in planted_jobs("healthy", "starved", "stalled", "networks")}


@pytest.mark.parametrize("job", [JOBS[name] for name in LIVE], ids=LIVE)
def test_the_first_finding_is_the_planted_cause(job, simulate):
    machine = simulate(job.gpus, "--fault", "nvml-unknown")
    with SimulatedKernels(machine) as kernels:
        run = watch(machine, *job.command)

    windows = steady_part(subjects([Path(run.metrics["record"])])[0].process).windows
    true = kernel_seconds(kernels.curve(), windows) / sum(end - start for start, end in windows)
    assert (run.metrics["device"], run.metrics["gpu_busy"]) == ("cuda:0", pytest.approx(true, abs=0.15)), run
    if job.cause:
        assert (run.first["id"], place(run.first)) == (job.cause, (job.file.name, job.blamed)), run
        assert run.first["data"]["speedup"] >= 1.1
        assert run.first["evidence"] or job.cause == "debug-mode-on"
        assert run.first["fix"]["text"]
    else:
        assert (run.report["status"], run.ids) == ("healthy", []), run
        assert run.finding("gpu-bound")["severity"] == "info"
