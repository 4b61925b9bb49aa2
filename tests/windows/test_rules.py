"""memory-spill and task-manager-misleads, on facts that differ in one thing."""

from dataclasses import replace

import pytest

from gpuwhy.facts.job import Job, Model, OtherProcesses, StepTiming, Trend
from gpuwhy.facts.logs import GpuTrace, Logs, Reading
from gpuwhy.facts.machine import Driver, Gpu
from gpuwhy.facts.memory import Leak, Memory
from gpuwhy.facts.windows import Jump, WindowsUse
from support.chain import RTX_3060, build, facts, findings

GIB = 1 << 30
PYTHON = r"C:\Program Files\Python311\python.exe"
CARD = replace(RTX_3060, cuda_index=0, task_manager_index=1)
INTEGRATED = Gpu("Intel Iris Xe", "intel", task_manager_index=0)
SPILLING = WindowsUse(8 * GIB, 10 * GIB, 9.5 * GIB, 7.8 * GIB, 7.5 * GIB, 2.7 * GIB, {"Cuda": 0.97}, program=PYTHON)
FITTING = replace(SPILLING, reserved=7.3 * GIB, peak=7 * GIB, shared=GIB // 10)
UNCOUNTED = {"dedicated": None, "shared": None, "engines": {}}
JUMPED = replace(FITTING, reserved=7.6 * GIB, jump=Jump(0.1, 0.9, 1.2), **UNCOUNTED)
BUSY = StepTiming(100, 0.5, busy=0.98)


def run(use, pace=BUSY, job=(), card=CARD, **machine):
    known = facts("run", build("2.14.1+cu130", cuda_available=True), **{"system": "windows", **machine})
    job = Job(100, True, timing=pace, models=(Model(1, "Net", ("cuda:0",)),), gpus=(card,), **dict(job))
    return replace(known, machine=replace(known.machine, gpus=(card, INTEGRATED)), job=job, windows=use)


def spill(*arguments, **changes):
    return findings(run(*arguments, **changes)).get("memory-spill")


@pytest.mark.parametrize(
    ("use", "confidence", "spilled"),
    [
        (SPILLING, "measured", 2.5 * GIB),
        (replace(SPILLING, shared=6 * GIB), "measured", 2.5 * GIB),  # the rest is pinned
        (replace(FITTING, dedicated=5 * GIB, shared=2.5 * GIB), "measured", 2.3 * GIB),  # a game has the rest
        (replace(SPILLING, guessed=True), "likely", 2.5 * GIB),
        (replace(SPILLING, **UNCOUNTED), "likely", 2.2 * GIB),
        (replace(SPILLING, used=None, **UNCOUNTED), "likely", 2 * GIB),
        (JUMPED, "likely", None),
    ],
)
def test_a_spill_is_as_sure_as_its_signals(use, confidence, spilled):
    found = spill(use)
    assert (found.severity, found.confidence) == ("warning", confidence)
    assert found.data.get("spilled_bytes") == pytest.approx(spilled)


@pytest.mark.parametrize(
    "use",
    [
        pytest.param(FITTING, id="full"),
        pytest.param(replace(FITTING, **UNCOUNTED), id="full, with no counters"),
        pytest.param(replace(FITTING, shared=4 * GIB), id="full, with pinned buffers"),
        pytest.param(replace(FITTING, reserved=3 * GIB, dedicated=GIB, used=3 * GIB, shared=4 * GIB), id="with room"),
        pytest.param(replace(FITTING, dedicated=5 * GIB), id="nothing shared"),
        pytest.param(replace(JUMPED, jump=Jump(0.1, 0.9, 8.0)), id="slower because of larger inputs"),
        pytest.param(replace(JUMPED, reserved=4 * GIB, used=5 * GIB), id="slower with room"),
        pytest.param(replace(JUMPED, dedicated=7.7 * GIB, shared=GIB // 20), id="slower, but counted as fitting"),
    ],
)
def test_near_misses_are_silent(use):
    assert spill(use) is None


def test_a_jump_alone_gives_way_to_any_other_explanation():
    hot = Logs((GpuTrace("GPU 0", (Reading(1.0, slowdowns=frozenset({"thermal"})),)),))
    assert "memory-spill" not in findings(replace(run(JUMPED), logs=hot))
    assert spill(JUMPED, replace(BUSY, other_processes=OtherProcesses(0.7, 5))) is None
    assert spill(JUMPED, replace(BUSY, busy=0.2)) is None
    assert spill(JUMPED, driver=Driver("fine", "531.79")) is None


def test_a_spill_is_only_worth_knowing_while_the_gpu_waits_for_something_else():
    assert spill(SPILLING, replace(BUSY, busy=0.2)).severity == "info"


def test_a_job_that_was_stopped_after_a_few_crawling_steps_is_judged():
    assert spill(SPILLING, None).severity == "warning"


def test_its_effects_are_folded_under_it():
    found = findings(run(JUMPED, job={"trend": Trend(0.1, 0.9, 5.0, None)}))
    assert not {"slowdown-during-run", "gpu-bound"} & set(found)
    assert found["memory-spill"].evidence[-1].startswith("As a result: The job slows down")
    assert found["memory-spill"].data["speedup"] == 5


@pytest.mark.parametrize(
    ("machine", "has_switch"),
    [({}, True), ({"driver": Driver("fine", "537.13")}, False), ({"system": "linux", "wsl": True}, False)],
)
def test_the_drivers_switch_is_advised_only_where_it_works(machine, has_switch):
    text = spill(SPILLING, **machine).fix.alternatives[-1]
    assert (PYTHON in text, "set_per_process_memory_fraction" in text) == (has_switch, not has_switch)


def test_the_fix_follows_from_what_fills_the_gpu():
    (edit,) = spill(replace(SPILLING, peak=4 * GIB), card=replace(CARD, cuda_index=1)).fix.edits
    assert edit.code == "torch.cuda.set_per_process_memory_fraction(0.85, 1)"
    assert "close them" in spill(replace(SPILLING, peak=6 * GIB, dedicated=5 * GIB)).fix.text
    assert "leak" in spill(SPILLING, job={"memory": Memory(leak=Leak(1e7, 0))}).fix.text


@pytest.mark.parametrize(
    ("engines", "words"),
    [
        (
            {"3D": 0.01, "Cuda": 0.95, "Copy": 0.99},
            "leave out this job's work, which is on the engine Cuda, at about 95%",
        ),
        ({"3D": 0.96}, "shows this job's work as 3D, at about 96%"),
        ({"3D": 0.02, "Copy": 0.6}, "shows about 2% for this job, which keeps the GPU busy 98%"),
    ],
)
def test_it_says_what_task_manager_shows_for_the_job(engines, words):
    found = findings(run(replace(FITTING, engines=engines)))["task-manager-misleads"]
    assert words in found.summary
    assert found.evidence[0] == 'cuda:0, the NVIDIA GeForce RTX 3060, is likely its "GPU 1".'
    assert "7.80 GiB, of which 7.50 GiB is this job's" in found.evidence[-1]


def test_task_manager_has_no_card_in_tcc_mode():
    assert "does not list" in findings(run(None, card=replace(CARD, wddm=False)))["task-manager-misleads"].summary


def test_task_manager_is_not_blamed_for_a_job_on_the_cpu():
    known = run(None)
    assert "task-manager-misleads" not in findings(replace(known, job=replace(known.job, gpus=())))
