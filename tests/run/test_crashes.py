"""A job that dies is never healthy, and a command is judged on all its programs."""

import json
import shutil
import signal

import pytest

from gpuwhy.reports.run.report import report_on
from support.machines import CPU_PYTHON
from support.runs import FORMAT_1, line_of, place, script, show, watch

BUSY = """
    import os, signal, sys, time, torch
    model, x = torch.nn.Linear(8, 8).to(sys.argv[1]), torch.zeros(4, 8, device=sys.argv[1])
    for step in range(30):
        model(x).sum().backward()
        if x.is_cuda:
            torch.cuda._sleep(50_000_000)
            torch.cuda.synchronize()
        else:
            time.sleep(0.04)
"""
DRY_RUN = """
    import torch
    model = torch.nn.Linear(2, 2)
    for size in range(1, 5):
        model(torch.zeros(size, 2))
    model.cuda()
    {}
    raise ValueError("a bug in my loss")
"""


ENDINGS = {
    "an error code": ({"code": 1}, "The job exited with code 1 after"),
    "the code of a script": ({"code": 2, "pid": 1}, "The command exited with code 2 after"),
    "an abort under a shell": ({"code": 134, "pid": 1}, "The job was killed by SIGABRT"),
    "a closed terminal": ({"code": -1, "signals": [1]}, "The job was killed by SIGHUP"),
    "an access violation": ({"code": 0xC0000005}, "The job exited with code 0xc0000005"),
    "SIGTERM": ({"code": -15}, None),
    "Ctrl-C under a shell": ({"code": 130, "pid": 1}, None),
    "a code after a SIGTERM that it handled": ({"code": 5, "signals": [15]}, None),
    "SIGKILL after a SIGTERM": ({"code": -9, "signals": [15]}, None),
    "--steps": ({"code": -9, "stopped": True}, None),
}


def ended(folder, changes, cut_off=False):
    """The report on a stored run, had it ended otherwise."""
    shutil.copytree(FORMAT_1, folder / "run")
    for file in (folder / "run").glob("*.jsonl"):
        events = [json.loads(line) for line in file.read_text().splitlines()]
        kept = [event for event in events if not (cut_off and event["event"] == "end")]
        file.write_text(
            "".join(json.dumps({**one, **(changes if one["event"] == "exit" else {})}) + "\n" for one in kept)
        )
    return report_on(folder / "run")


@pytest.mark.parametrize("name", ENDINGS)
def test_which_endings_are_crashes(tmp_path, name):
    changes, verdict = ENDINGS[name]
    report = ended(tmp_path, changes)
    assert ("job-crashed" in [finding.id for finding in report.findings]) == bool(verdict)
    assert report.verdict.startswith(verdict or "Training runs")


def test_a_program_that_is_killed_in_a_script_that_goes_on_is_noted(tmp_path):
    assert "breaks off" in ended(tmp_path, {"pid": 1}, cut_off=True).notes[-1]


def test_a_segfault_is_a_crash_at_the_line_where_the_job_stood(gpu):
    train = script(gpu, BUSY + "    time.sleep(3), os.kill(os.getpid(), signal.SIGSEGV)  # native code\n")
    run = watch(gpu, "python", train, "cuda", code=-signal.SIGSEGV)
    assert (run.ids[0], place(run.first)) == ("job-crashed", ("train.py", line_of(train, "native code"))), run
    assert run.report["verdict"].startswith("The job was killed by SIGSEGV")


@pytest.mark.parametrize(
    ("call", "verdict"),
    [("model(torch.zeros(8, 2).cuda())", "The job crashed on the GPU"), ("", "The job stopped with an error")],
    ids=["called on the GPU", "only moved"],
)
def test_a_model_that_was_tried_on_the_cpu_did_not_crash_there(gpu, call, verdict):
    run = watch(gpu, "python", script(gpu, DRY_RUN.format(call)), code=1)
    assert (run.ids, run.report["verdict"].startswith(verdict)) == (["job-crashed"], True), run


def test_a_long_program_on_the_cpu_counts_and_a_short_one_does_not(gpu):
    first, second = script(gpu, BUSY), script(gpu, BUSY.replace("range(30)", "range(20)"), "second.py")
    check = script(gpu, "import torch\ntorch.nn.Linear(2, 2)(torch.zeros(2))", "check.py")
    run = watch(gpu, "sh", "-c", f"{CPU_PYTHON} {check}; python {first} cuda; python {second} cpu")
    assert run.report["verdict"] == "Program 3 of 3 (second.py): Training runs on the CPU, not on the GPU.", run
    assert (run.ids[0], place(run.first)[0], "cpu-only-build" in run.ids) == ("model-on-cpu", "second.py", False)
    assert [run.metrics[name] for name in ("programs", "program", "device")] == [3, 3, "cpu"]
    assert any(note.startswith("Program 2 (train.py)") and "GPU (cuda:0" in note for note in run.report["notes"])
    second.unlink()
    assert show(gpu).report == run.report


def test_the_crash_of_a_later_program_is_its_own(bare):
    later = script(bare, "import torch\nraise KeyError('weights')", "later.py")
    run = watch(bare, "sh", "-c", f"{CPU_PYTHON} {script(bare, BUSY)} cpu && {CPU_PYTHON} {later}", code=1)
    assert place(run.finding("job-crashed")) == ("later.py", 2), run
    assert run.report["verdict"].startswith("Program 2 of 2 (later.py): The job stopped with an error")


@pytest.mark.parametrize("variable", ["PYTHONFAULTHANDLER", "PYTHONDEVMODE"])
def test_the_advice_for_a_segfault_works_under_gpuwhy_too(bare, variable):
    crashing = script(bare, "import ctypes\nctypes.string_at(0)")
    run = watch(bare, "python", crashing, env={variable: "1"}, code=None)
    assert (run.metrics.get("exit_code", -11), 'train.py", line 2' in run.process.stderr) == (-11, True), run
    assert "Traceback" not in run.process.stderr
