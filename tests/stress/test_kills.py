"""`kill -9` at seeded random moments, from the first instant of a run to the making of its report."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time

import psutil
import pytest

from support.machines import GPUWHY
from support.runs import script
from support.stress import BREADTH, JOB, processes_of

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
# A moment is a wait after one of these has appeared in the record, so that a busy machine meets the same phases.
PHASES = [("run.json", b"", 0.3), ("process-*", b'"stretch"', 0.8), ("process-*", b'"end"', 0.3)]


def moments(count):
    return pytest.mark.parametrize("seed", range(count * BREADTH))


def wait_for_moment(machine, process, seed):
    name, word, longest = PHASES[seed % len(PHASES)]
    while process.poll() is None and not any(word in file.read_bytes() for file in machine.home.rglob(name)):
        time.sleep(0.005)
    time.sleep(random.Random(seed).uniform(0, longest))


def kill(machine, chosen):
    """Return whether there was still such a process."""
    for process in processes_of(machine):
        with contextlib.suppress(psutil.Error):
            if chosen(process):
                process.kill()
                return True
    return False


def shown(machine):
    done = machine.gpuwhy("show", "--format", "json")
    assert done.stderr == ""
    return json.loads(done.stdout)


@moments(3)
def test_the_job_is_killed(machine, seed):
    process = machine.start(*GPUWHY, "run", "--format", "json", "-o", "report.json", "--", *JOB, **PIPES)
    wait_for_moment(machine, process, seed)
    killed = kill(machine, lambda other: other.ppid() == process.pid and str(JOB[1]) in other.cmdline()[:2])
    _, said = process.communicate(timeout=120)
    report = json.loads((machine.folder / "report.json").read_text())
    assert process.returncode in ((-signal.SIGKILL, 0) if killed else (0,))
    assert (said, report["unknown"], report["metrics"]["steps"] <= 30) == ("", [], True)
    assert report["metrics"]["steps"] or not seed % len(PHASES)
    assert shown(machine) == report


@moments(3)
def test_gpuwhy_is_killed_and_takes_the_job_along(machine, seed):
    process = machine.start(*GPUWHY, "run", "--", "sh", "-c", 'echo began; "$@"; echo $?', "sh", *JOB, **PIPES)
    assert process.stdout.readline() == "began\n"
    wait_for_moment(machine, process, seed)
    process.kill()
    process.communicate(timeout=120)
    report = shown(machine)
    assert (report["metrics"]["steps"] < 30 or seed % len(PHASES) > 0, report["unknown"]) == (True, [])


@moments(2)
def test_both_are_killed_with_the_workers(machine, seed):
    process = machine.start(*GPUWHY, "run", "--", *JOB, "--workers", 1, **PIPES)
    wait_for_moment(machine, process, seed)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate(timeout=120)
    assert shown(machine)["unknown"] == []


@moments(2)
def test_the_companion_of_a_script_that_watches_itself_is_killed(machine, seed):
    train = script(machine, "import gpuwhy.auto, portable\nportable.train('cpu')\nraise SystemExit(7)")
    process = machine.start("python", train, env={"PYTHONPATH": str(JOB[1].parent)}, **PIPES)
    wait_for_moment(machine, process, seed)
    kill(machine, lambda other: "gpuwhy.runner.sidecar" in other.cmdline())
    _, said = process.communicate(timeout=120)
    assert (process.returncode, said.count("Training runs on"), "Traceback" in said) == (7, 1, False)


def test_a_job_with_a_limit_on_its_steps_still_stops_when_gpuwhy_crashes(machine):
    process = machine.start(*GPUWHY, "run", "--steps", 25, "--", *JOB, "--batches", 10**5, "--workers", 1, **PIPES)
    while process.poll() is None and not any(machine.home.rglob("process-*")):
        time.sleep(0.01)
    process.send_signal(signal.SIGSEGV)
    assert process.communicate(timeout=120) == ("", "")
    assert shown(machine)["metrics"]["steps"] == 25
