"""Real torch on a simulated GPU that spills into host memory. Linux has no counters, so a spill is only likely."""

import json
from pathlib import Path

import pytest

from gpuwhy.collect.counters import GpuUse, ProcessUse
from gpuwhy.collect.load import with_counters
from support.runs import script, show, watch

pytestmark = pytest.mark.simulated

TRAINING = """
    import sys, torch
    from torch import nn

    batch, extra_mib = map(int, sys.argv[1:])
    model = nn.Sequential(nn.Linear(16, 1 << 16), nn.ReLU(), nn.Linear(1 << 16, 1)).cuda()
    loader = torch.utils.data.DataLoader(torch.zeros(batch, 16), batch_size=batch, collate_fn=torch.stack)
    inputs = next(iter(loader)).cuda()
    for step in range(90 if extra_mib else 40):
        if step == 60:
            kept = torch.empty(extra_mib << 20, dtype=torch.uint8, device="cuda")
        torch.cuda._sleep(20_000_000)
        model(inputs).sum().backward()
        torch.cuda.synchronize()
"""


@pytest.fixture
def laptop(simulate):
    machine = simulate("t4:memory_mib=2048:sysmem_mib=8192:pcie_gbps=40", "--wddm")
    script(machine, TRAINING)
    return machine


def with_windows_counters(laptop, run, shared):
    """The report on the same run, had Windows counted the GPU's memory as the job's, and this much as shared."""
    file = Path(run.metrics["record"], "supervisor.jsonl")
    events = [json.loads(line) for line in file.read_text().splitlines()]
    for card in (card for event in events if event["event"] == "load" for card in event["cards"]):
        uses = {pid: ProcessUse(card["memory"], shared, {"Cuda": 0.99}) for pid in card["processes"]}
        card.update(with_counters(card, GpuUse(card["memory"], uses), True))
    file.write_text("".join(json.dumps(event) + "\n" for event in events))
    return show(laptop, file.parent)


def test_a_batch_that_is_too_large_spills_and_the_advised_one_does_not(laptop):
    run = watch(laptop, "python", "train.py", 3500, 0)
    spill = run.finding("memory-spill")
    assert spill["confidence"] == "likely" and spill["data"]["spilled_bytes"] > 500 << 20
    assert "No Sysmem Fallback" in spill["fix"]["alternatives"][-1]
    assert run.metrics["max_batch_size"] == spill["data"]["batch_size"] < 3500
    counted = with_windows_counters(laptop, run, shared=1 << 30)
    assert counted.finding("memory-spill")["confidence"] == "measured"
    assert "the engine Cuda" in counted.finding("task-manager-misleads")["summary"]

    cured = watch(laptop, "python", "train.py", spill["data"]["batch_size"], 0)
    for report in (cured.report, with_windows_counters(laptop, cured, shared=4 << 30).report):  # pinned buffers
        assert "memory-spill" not in [finding["id"] for finding in report["findings"]]
    assert cured.metrics["memory"]["activations_bytes"] > 1 << 30  # a nearly full GPU


@pytest.mark.timed
def test_a_spill_in_mid_run_is_the_one_cause_of_the_slowdown(laptop):
    run = watch(laptop, "python", "train.py", 2000, 1200)
    assert run.ids == ["memory-spill"], run
    assert "spills into system RAM" in run.report["verdict"]
    assert "a step went from" in run.words
