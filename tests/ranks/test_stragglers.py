"""Ranks on one node: who is slow and why, and the jobs in which nobody is."""

import pytest

from support.ranks import DDP
from support.runs import line_of, place, watch
from support.tenants import working

pytestmark = pytest.mark.simulated


def train(machine, fault, ranks, **more):
    return watch(machine, "python", DDP, fault, "fork", ranks, **more)


@pytest.mark.timed
def test_the_rank_whose_data_is_slow_comes_before_its_own_cause(simulate):
    run = train(simulate("3xt4"), "loading", 3)
    assert run.ids[:2] == ["rank-straggler", "input-bound"], run
    assert (run.first["data"]["ranks"], place(run.first)) == ([2], ("ddp.py", line_of(DDP, "# the slow sample")))
    assert 2 < run.first["data"]["speedup"] < 7
    assert [rank["straggler"] for rank in run.report["ranks"]] == [False, False, True]
    waiting, _, slow = run.report["ranks"]
    assert waiting["wait_share"] > 0.5 > slow["wait_share"]


@pytest.mark.timed
def test_healthy_ranks_are_healthy_and_all_stop_at_the_same_step(simulate):
    run = train(simulate("2xt4"), "healthy", 2, options=("--steps", "25"), env={"PLANTED_GPU_MS": "150"})
    assert run.report["status"] == "healthy", run
    assert [(rank["steps"], rank["state"]) for rank in run.report["ranks"]] == [(25, "stopped")] * 2
    assert "Traceback" not in run.process.stderr


@pytest.mark.timed
def test_ranks_whose_workers_are_all_slow_have_no_straggler(simulate):
    run = train(simulate("2xt4"), "all-workers", 2, env={"PLANTED_STEPS": "30"})
    assert (run.ids[0], "rank-straggler" in run.ids) == ("input-bound", False), run


@pytest.mark.timed
def test_a_rank_whose_workers_alone_are_slow_is_named_with_their_line(simulate):
    run = train(simulate("2xt4"), "workers", 2, env={"PLANTED_STEPS": "30"})
    assert (run.ids[0], place(run.first)) == ("rank-straggler", ("ddp.py", line_of(DDP, "# the slow sample"))), run


@pytest.mark.timed
def test_a_throttled_card_is_found_although_every_card_is_busy(simulate):
    run = train(simulate("t4,t4:speed=0.3:throttle=sw_thermal_slowdown"), "healthy", 2)
    assert run.ids[:2] == ["rank-straggler", "gpu-throttled"], run
    assert run.first["data"]["rank"] == 1
    assert "forward pass" in run.words


@pytest.mark.timed
def test_a_card_that_another_process_uses_is_found(simulate):
    machine = simulate("2xt4")
    with working(machine, work=0.08, index=1):
        run = train(machine, "healthy", 2, env={"PLANTED_STEPS": "30"})
    assert run.ids[:2] == ["rank-straggler", "gpu-shared"], run
    assert run.first["data"]["rank"] == 1


@pytest.mark.timed
def test_a_rank_that_validates_alone_is_named_and_does_not_stop_early(simulate):
    run = train(simulate("2xt4"), "validating", 2, options=("--steps", "35"))
    assert (run.ids[0], place(run.first)) == ("rank-straggler", ("ddp.py", line_of(DDP, "# the lone validation"))), run
    assert [rank["state"] for rank in run.report["ranks"]] == ["stopped"] * 2
    assert run.report["ranks"][0]["steps"] == 35


@pytest.mark.parametrize(("gpus", "cure"), [("2xt4", "torch.cuda.set_device"), ("t4", "Start only 1 process")])
def test_ranks_on_one_card_get_the_cure_that_fits_the_node(simulate, gpus, cure):
    run = train(simulate(gpus), "piled", 2, env={"PLANTED_STEPS": "15"})
    assert (run.ids[0], run.first["data"]["ranks"]) == ("ranks-share-gpu", [0, 1]), run
    assert cure in run.words
    assert "gpu-shared" not in run.ids
