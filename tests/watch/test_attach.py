"""`gpuwhy watch --pid`, with the real py-spy on real jobs."""

import shlex
import shutil
import sys
import time

import psutil
import pytest

from gpuwhy.collect import spy
from gpuwhy.facts.machine import Machine
from gpuwhy.facts.watched import Program, Watched
from gpuwhy.reports.watch.wording import why_no_stacks
from support.machines import GPUWHY
from support.runs import line_of, place, script
from support.tenants import TENANT, running, working
from support.terminal import Terminal

pytestmark = pytest.mark.simulated

# One process goes through the plants in turn, which spares importing torch for each.
JOB = """
    import itertools, select, sys, time
    import torch
    from planted import Net
    from torch.utils.data import DataLoader, Dataset


    class Samples(Dataset):
        def __init__(self, seconds):
            self.seconds = seconds

        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            time.sleep(self.seconds)  # reading
            return torch.zeros(8)


    def train(ms, load=0.0, workers=0, log=0.0):
        model = Net(ms).cuda()
        for step, x in enumerate(DataLoader(Samples(load), batch_size=4, num_workers=workers)):
            loss = model(x.cuda()).sum()
            loss.backward()
            total = float(loss.detach())  # waiting
            time.sleep(log)  # logging
            if step == 2:
                print(flush=True)
            if select.select([sys.stdin], [], [], 0)[0]:
                return sys.stdin.readline()


    train(20, load=0.02)
    train(20, load=0.06, workers=2)
    train(120, log=0.12)
    train(200)
    """


def go_on(job):
    print(file=job.stdin, flush=True)
    assert job.stdout.readline()


@pytest.mark.timed
def test_it_names_the_line_on_which_the_gpu_is_starved(simulate, look):
    machine = simulate("t4")
    train = script(machine, JOB)
    reading, logging = (("train.py", line_of(train, f"# {mark}")) for mark in ("reading", "logging"))
    with running(machine, "sh", "-c", f"{shlex.quote(sys.executable)} train.py; true") as shell:
        (job,) = psutil.Process(shell.pid).children()
        seen = look(machine, "--pid", shell.pid)
        assert (seen.ids[:1], place(seen.first), seen.first["confidence"]) == (["input-bound"], reading, "measured"), (
            seen
        )
        assert seen.report["verdict"].startswith(f"train.py (pid {job.pid}) is starved because it waits for data")
        assert seen.report["lines"][0]["share"] == pytest.approx(1 - seen.metrics["gpu_busy"], abs=0.2)
        with Terminal(machine, *GPUWHY, "watch", "--pid", job.pid) as terminal:
            assert "time.sleep(self.seconds)" in terminal.until(f"loading data train.py:{reading[1]}")
            spies = psutil.Process(terminal.process.pid).children()
            terminal.press("q")
            assert (terminal.end(), [one for one in spies if one.is_running()]) == (0, [])

        go_on(shell)
        seen = look(machine, "--pid", job.children()[0].pid)
        assert (seen.ids[:1], place(seen.first), seen.report["lines"][0]["in_worker"]) == (
            ["input-bound"],
            reading,
            True,
        ), seen
        assert [(one["pid"], one["workers"]) for one in seen.metrics["jobs"] if one["judged"]] == [(job.pid, 2)]

        go_on(shell)  # the line that waits for the GPU takes as long as the one that starves it
        seen = look(machine, "--pid", job.pid)
        assert (seen.ids[:1], place(seen.first)) == (["host-bound"], logging), seen

        go_on(shell)
        seen = look(machine, "--pid", job.pid, seconds=2)
        assert (seen.report["status"], seen.report["findings"], seen.report["unknown"]) == ("healthy", [], []), seen


@pytest.mark.timed
@pytest.mark.parametrize("options", [("--wddm",), ("--pid-offset", "5000000")], ids=["wddm", "container"])
def test_the_line_is_named_where_nvml_says_less(simulate, look, options):
    machine = simulate("t4", *options)
    with working(machine, 0.3, 0.8) as job:
        seen = look(machine, "--pid", job.pid, seconds=5)
    blamed = ("tenant.py", line_of(machine.folder / "tenant.py", "time.sleep"))
    assert (seen.ids[:1], place(seen.first)) == (["host-bound"], blamed), seen


@pytest.mark.timed
def test_of_two_jobs_in_a_container_neither_is_guessed_at(simulate, look):
    machine = simulate("2xt4", "--pid-offset", "5000000")
    with working(machine, 0.2) as job, working(machine, 0, index=1):
        seen = look(machine, "--pid", job.pid, seconds=2)
    assert (seen.job(job.pid)["state"], seen.about(job.pid)) == ("unknown", {}), seen
    assert sorted(job["state"] for job in seen.on_cards) == ["busy", "idle"]
    assert ("on the host" in seen.report["unknown"][0], bool(seen.report["lines"])) == (True, True)


@pytest.mark.timed
def test_a_job_that_ends_is_judged_on_what_was_seen(simulate, look):
    machine = simulate("t4")
    # It ends a while after py-spy's temporary folder has appeared, which is when the watch has begun.
    ends = "import glob\ndef end():\n    while not glob.glob('gpuwhy-*'): time.sleep(0.1)\n    time.sleep(2.5)\n"
    script(machine, ends + TENANT.replace("target=sys.stdin.read", "target=end"))
    with running(machine, sys.executable, "train.py", 600, 0.2, 0) as job:
        began = time.monotonic()
        seen = look(machine, "--pid", job.pid, seconds=200, env={"TMPDIR": str(machine.folder)})
    assert (seen.job(job.pid)["state"], time.monotonic() - began < 100) == ("busy", True), seen
    assert (f"Process {job.pid} has ended" in seen.report["notes"][-1], seen.report["unknown"]) == (True, [])
    assert not list(machine.folder.glob("gpuwhy-*"))


def test_a_process_that_is_no_python_is_said_to_be_none(simulate, look):
    machine = simulate("t4")
    with running(machine, "sh", "-c", "echo; exec sleep 300") as sleeper:
        seen = look(machine, "--pid", sleeper.pid, seconds=2)
    assert seen.report["verdict"] == f"sleep (pid {sleeper.pid}) is not on any GPU, and is not a Python process.", seen


def test_without_py_spy_it_says_how_to_install_it_and_reports_the_rest(simulate, tmp_path):
    machine = simulate("t4")
    machine.run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "no spy")
    python, env = tmp_path / "no spy/bin/python", {"PATH": "/nowhere", "PYTHONPATH": ":".join(map(str, _packages()))}
    with working(machine, 0.01, 0.04) as job:
        text = machine.run(python, "-m", "gpuwhy", "watch", "--pid", job.pid, "--seconds", 2, env=env).stdout
    assert f"(pid {job.pid}) is starved" in text
    assert f"'{python}' -m pip install py-spy" in " ".join(text.split())


def _packages():
    import gpuwhy

    return [module.__path__[0].rpartition("/")[0] for module in (gpuwhy, psutil)]


@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs util-linux")
def test_where_attaching_is_not_permitted_it_says_how_and_reports_the_rest(simulate):
    machine = simulate("t4")
    script(machine, "import ctypes\nctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE\n" + TENANT)
    ordinary = ["setpriv", "--bounding-set=-sys_ptrace"] if psutil.Process().uids().real == 0 else []
    with running(machine, sys.executable, "train.py", 600, 0.01, 0.04) as job:
        result = machine.run(*ordinary, *GPUWHY, "watch", "--pid", job.pid, "--seconds", 2)
    text = " ".join(result.stdout.split())
    assert (result.returncode, f"(pid {job.pid}) is starved" in text, "does not permit" in text) == (0, True, True), (
        text
    )


@pytest.mark.parametrize(
    ("machine", "scope", "said", "unsaid"),
    [
        (Machine("linux"), 1, "Run it as root: `sudo ", "ptrace_scope"),
        (Machine("linux"), None, "-m gpuwhy watch --pid 7", "sysctl"),
        (Machine("linux"), 3, "gpuwhy run", "sudo"),
        (Machine("linux", container=True), 1, "--cap-add SYS_PTRACE", "sudo"),
        (Machine("windows"), None, "Run as administrator", "sudo"),
    ],
)
def test_the_way_to_allow_it_is_this_systems(monkeypatch, machine, scope, said, unsaid):
    monkeypatch.setattr(spy, "ptrace_scope", lambda: scope)
    text = why_no_stacks(Watched(7, "train.py", 5.0, Program(7, python=True)), spy.Refusal("denied"), machine)
    assert (said in text, unsaid in text) == (True, False), text
