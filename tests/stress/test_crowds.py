"""Many workers, many runs at once, and gpuwhy inside gpuwhy."""

import json
import subprocess

import pytest

from support.machines import GPUWHY
from support.runs import line_of, script, show, watch
from support.stress import BREADTH, JOB

RUNS = 20


def test_32_workers(machine):
    job = (*JOB, "--workers", 32, "--batches", 128)
    bare, run = machine.run(*job), watch(machine, *job)
    assert (run.process.stdout, run.process.stderr) == (bare.stdout, bare.stderr)
    assert (run.metrics["steps"], run.report["unknown"]) == (128, [])
    (record,) = machine.home.rglob("workers-*")
    events = [json.loads(line) for line in record.read_text().splitlines()]
    assert len({event["pid"] for event in events}) == 32
    assert line_of(JOB[1], "time.sleep") in {
        frames[0]["line"] for one in events for frames, *_ in one["sites"] if frames
    }
    assert len(list(machine.home.rglob("process-*"))) == 1


def test_twenty_runs_at_once_each_keep_their_own_record(machine):
    """Importing torch is most of the cost, so at the usual breadth only some of them do."""
    steps = [11 + number if number < 3 * BREADTH else 0 for number in range(RUNS)]
    processes = [
        machine.start(
            *("nice", *GPUWHY, "run", "--format", "json", "--", "sh", "-c", f'"$@"; exit {number}', "sh"),
            *((*JOB, "--batches", count) if count else ("sleep", 1)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        for number, count in enumerate(steps)
    ]
    reports = [json.loads(process.communicate(timeout=600)[1]) for process in processes]
    assert [process.returncode for process in processes] == list(range(RUNS))
    assert [(report["metrics"]["steps"], report["unknown"]) for report in reports] == [(count, []) for count in steps]
    assert len({report["metrics"]["record"] for report in reports}) == RUNS
    assert show(machine).report in reports
    assert not list(machine.home.rglob("*.part"))


def test_run_inside_run_names_the_record_that_has_the_job(machine, unwatched):
    inner = (*GPUWHY, "run", "--format", "json", "-o", "inner.json", "--", *JOB)
    outer = watch(machine, *inner, options=("--steps", "5"))
    metrics = json.loads((machine.folder / "inner.json").read_text())["metrics"]
    assert (outer.process.stdout, metrics["steps"]) == (unwatched, 30)
    assert "limit on the steps does not reach the job" in outer.process.stderr
    assert (outer.report["status"], metrics["record"] in outer.report["verdict"]) == ("unknown", True), outer


@pytest.mark.parametrize("outermost", ["run", "auto"])
def test_blocks_inside_are_covered_by_the_one_report(machine, outermost):
    nested = """
        import gpuwhy.auto, gpuwhy, portable
        with gpuwhy.observe(), gpuwhy.observe() as inner:
            portable.train("cpu", workers=1, batches=12)
        portable.train("cpu", batches=12)
        print(inner.report.verdict)
    """
    around = (*GPUWHY, "run", "--") if outermost == "run" else ()
    done = machine.run(*around, "python", script(machine, nested), env={"PYTHONPATH": str(JOB[1].parent)})
    assert (done.returncode, "watches already" in done.stdout, done.stderr.count("Training runs on")) == (0, True, 1)
    assert len(list(machine.home.rglob("run.json"))) == 1
