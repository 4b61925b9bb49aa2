"""Two torchrun nodes on loopback, each with its own gpuwhy, and what can be made of their records."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwhy import render
from gpuwhy.record import nodes
from gpuwhy.reports.compare.report import compare
from gpuwhy.reports.run.report import report_on
from support.machines import GPUWHY, SimulatedMachine
from support.ranks import DDP, free_port, multiply, rank_files, repeated, shift_clock
from support.runs import FORMAT_1, line_of, place, show

pytestmark = [pytest.mark.timed, pytest.mark.simulated]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    machine, port = SimulatedMachine(tmp_path_factory.mktemp("nodes"), "2xt4"), free_port()
    launch = ["torchrun", "--nnodes=2", "--master_addr=127.0.0.1", f"--master_port={port}"]
    started = [
        machine.start(
            *(*GPUWHY, "run", "--record", "shared", "--", *launch, f"--node_rank={node}", DDP, "loading"),
            env={"CUDA_VISIBLE_DEVICES": str(node)},
            stderr=subprocess.PIPE,
        )
        for node in range(2)
    ]
    for node in started:
        said = node.communicate(timeout=240)[1]
        assert node.returncode == 0, said
    return machine.folder / "shared"


@pytest.fixture
def shared(recorded, tmp_path):
    return Path(shutil.copytree(recorded, tmp_path / "shared"))


def records(shared):
    return sorted(shared.iterdir(), key=lambda record: list(rank_files(record)))


def merged(folder):
    return report_on(*nodes.find_job(str(folder)))


def test_show_merges_the_nodes_and_names_the_straggler(bare, shared):
    run = show(bare, shared)
    assert run.ids[:2] == ["rank-straggler", "input-bound"], run
    assert (run.first["data"]["rank"], place(run.first)) == (1, ("ddp.py", line_of(DDP, "# the slow sample")))
    assert (run.metrics["ranks_seen"], run.report["unknown"]) == (2, [])
    assert show(bare, "--all-nodes", records(shared)[0]).report == run.report


@pytest.mark.parametrize("hours", [-5, 9])
def test_clocks_that_differ_by_hours_change_nothing(shared, hours):
    before, slow = merged(shared), records(shared)[1]
    shift_clock(slow, 3600 * hours)
    slow.rename(slow.with_name(f"{2000 + 100 * (hours > 0)}0101-000000-x"))
    after = merged(shared)
    assert (after.verdict, after.ranks, after.findings[0]) == (before.verdict, before.ranks, before.findings[0])


def test_of_repeated_runs_only_the_latest_is_shown(shared):
    first = records(shared)
    repeated(first[:1], shared, "21000101-000000", "aa")
    latest = merged(shared)
    assert [rank["state"] for rank in latest.ranks] == ["finished", "missing"]
    repeated(first, shared, "21000102-000000", "bb")
    assert [Path(record).name[:8] for record in merged(shared).metrics["records"]] == ["21000102"] * 2
    plain = shutil.copytree(FORMAT_1, shared / "21000103-000000-x")
    assert merged(shared) == report_on(plain)


def test_each_node_may_have_a_folder_of_its_own(shared):
    for number, record in enumerate(records(shared)):
        (shared / f"node{number}").mkdir()
        record.rename(shared / f"node{number}" / record.name)
    assert merged(shared).findings[0].id == "rank-straggler"
    for path in (shared / "node1" / record.name, shared / record.name):
        assert sorted(nodes.find_job(str(path), whole=True)) == sorted(shared.glob("*/*"))


def test_a_node_whose_record_is_damaged_counts_as_missing(shared):
    (records(shared)[0] / "run.json").write_text("")
    report = merged(shared)
    assert ([finding.id for finding in report.findings], report.ranks[0]["state"]) == (["input-bound"], "missing")


def test_the_same_nodes_are_no_difference_whichever_of_them_is_slow(tmp_path, shared):
    record, other = records(shared)
    shutil.copy(rank_files(other)[1], record)
    for straggler in (0, 1):
        multiply(record, tmp_path / str(straggler), 2, straggler, per_node=1)
    report = compare(*(nodes.find_job(str(tmp_path / name)) for name in "01"))
    assert [row["name"] for row in report.differences if row["group"] == "machine"] == []


def test_a_missing_rank_is_stated_and_the_rest_are_judged(shared):
    waiting, slow = (report_on(record) for record in records(shared))
    assert [finding.id for finding in slow.findings] == ["input-bound"]
    assert "no record of rank 0" in slow.unknown[0]
    assert (waiting.findings, waiting.ranks[1]["state"]) == ((), "missing")
    assert "1 of its 2 ranks" in waiting.verdict


def test_a_rank_whose_record_breaks_off_is_stated_and_still_compared(shared):
    file = rank_files(records(shared)[0])[0]
    os.truncate(file, file.read_text().rindex('{"event":"stretch"') + 20)
    (file.parent / "supervisor.jsonl").unlink()
    report = merged(shared)
    assert (report.findings[0].id, report.ranks[0]["state"]) == ("rank-straggler", "unfinished")
    assert "rank 0" in report.unknown[0]


def fail(record, text, steps):
    error = {"event": "error", "kind": "Error", "text": text, "stack": 0, "steps": steps, "fatal": True, "stray": None}
    with next(iter(rank_files(record).values())).open("a") as file:
        file.write(json.dumps(error) + "\n")


def test_the_error_of_a_rank_that_lost_its_peer_is_not_the_cause(shared):
    first, second = records(shared)
    fail(first, "DistBackendError: NCCL error: remote process exited or there was a network error", 40)
    assert report_on(first).findings[0].id == "rank-died"
    assert "another rank" in report_on(first).findings[0].fix.text
    fail(second, "ConnectionResetError: Connection reset by peer", 40)  # its own, from a download
    shift_clock(second, 3600)
    report = merged(shared)
    assert [rank["state"] for rank in report.ranks] == ["cut-off", "failed"]
    assert (report.findings[0].id, report.metrics["rank"]) == ("job-crashed", 1)


def test_nccl_refuses_two_ranks_on_one_card(shared):
    fail(records(shared)[0], "DistBackendError: Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000", 0)
    errors = [finding for finding in merged(shared).findings if finding.severity == "error"]
    assert [finding.id for finding in errors] == ["ranks-share-gpu"]


def test_records_that_a_windows_editor_saved_again_read_the_same(shared):
    clean = merged(shared)
    for file in shared.glob("*/*.json*"):
        file.write_text(file.read_text().rstrip(), encoding="utf-8-sig", newline="\r\n")
    assert merged(shared) == clean


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(shares=st.lists(st.floats(0, 1), min_size=2, max_size=2))
def test_ranks_cut_anywhere_never_get_the_wrong_straggler(recorded, tmp_path_factory, shares):
    shared = Path(shutil.copytree(recorded, tmp_path_factory.mktemp("cut") / "shared"))
    for number, (record, share) in enumerate(zip(records(shared), shares, strict=True)):
        file = rank_files(record)[number]
        os.truncate(file, int(file.stat().st_size * share))
    report = merged(shared)
    assert all(finding.data["rank"] == 1 for finding in report.findings if finding.id == "rank-straggler")
    assert not any("bug in gpuwhy" in line for line in report.unknown)
    json.dumps(report.to_dict(), allow_nan=False)


@pytest.mark.parametrize("one_record", [False, True], ids=["a record a node", "one record"])
def test_a_thousand_ranks_with_the_same_pids_get_a_short_report(shared, tmp_path, capsys, one_record):
    first, second = records(shared)
    shutil.copy(rank_files(second)[1], first)
    multiply(first, tmp_path / "large", 1024, straggler=777, one_record=one_record)
    report = merged(tmp_path / "large")
    assert (report.findings[0].data["ranks"], report.findings[0].data["host"]) == ([777], "node97")
    assert (len(report.ranks), report.metrics["nodes"]) == (1024, 128)
    render.write(report, sys.stdout, "text")
    assert len(capsys.readouterr().out.splitlines()) < 50
