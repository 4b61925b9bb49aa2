"""Full disks, and homes that are read-only or missing. The mounts are real, in a namespace of the command's own."""

import json
import subprocess

import pytest

from support.machines import CPU_PYTHON, GPUWHY
from support.runs import script
from support.stress import JOB

FILL = "cat /dev/zero > disk/filler 2> /dev/null"
FAILS = ("sh", "-c", "echo done; exit 7")
HOMELESS = ("unshare", "--map-user=54321", "env", "-u", "HOME", "-u", "USER", "-u", "LOGNAME")


def allowed(*command):
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


@pytest.fixture
def mounted(machine):
    """Runs a command with a small disk at `disk`, and lists what is on that afterwards in `listing`."""
    (machine.folder / "disk").mkdir()
    (machine.folder / "tmp").mkdir()
    if not allowed("unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", machine.folder / "disk"):
        pytest.skip("this system allows no user namespaces")

    def run(*command, before="true", **variables):
        shell = f'mount -t tmpfs -o size=256k tmpfs disk; {before}; "$@"; code=$?; find disk > listing; exit $code'
        env = {name: str(machine.folder / path) for name, path in {"TMPDIR": "tmp", **variables}.items()}
        return machine.run("unshare", "-rm", "sh", "-c", shell, "sh", *command, env=env)

    return run


@pytest.mark.parametrize("where", ["--record", "the state folder"])
def test_a_disk_that_is_full_from_the_start_is_left_as_it_was(machine, mounted, where):
    options, variables = (
        (("--record", "disk/gpuwhy/runs"), {}) if where == "--record" else ((), {"XDG_STATE_HOME": "disk"})
    )
    done = mounted(*GPUWHY, "run", *options, "--", *FAILS, before=FILL, **variables)
    assert (done.returncode, done.stdout) == (7, "done\n")
    assert f"No space left on device. It goes to {machine.folder / 'tmp'}" in done.stderr
    assert "started no Python" in done.stderr
    assert "runs/" not in (machine.folder / "listing").read_text()


def test_with_every_disk_full_the_job_runs_unwatched(mounted):
    done = mounted(*GPUWHY, "run", "--", *FAILS, before=FILL, XDG_STATE_HOME="disk", TMPDIR="disk")
    assert (done.returncode, done.stdout) == (7, "done\n")
    assert "cannot write a record" in done.stderr and "Traceback" not in done.stderr


FILLING = f"""
    import subprocess, sys, time, torch
    model = torch.nn.Linear(2, 2)
    for step in range(190):
        model(torch.zeros(2)).sum().backward()
        time.sleep(0.01)
        if step == 100:
            subprocess.run({FILL!r}, shell=True)
        if step > 100:  # a line of its own for each step, so that the record must grow
            exec(compile("torch.set_num_threads(1)", f"file{{step}}", "exec"))
    print("done")
    sys.exit(7)
"""


def test_a_disk_that_fills_midway_leaves_a_report_on_the_first_part(machine, mounted):
    options = ("--record", "disk", "--format", "json", "-o", "report.json")
    done = mounted(*GPUWHY, "run", *options, "--", CPU_PYTHON, script(machine, FILLING))
    report = json.loads((machine.folder / "report.json").read_text())
    assert (done.returncode, done.stdout) == (7, "done\n")
    assert "No space left on device. The job was not affected." in done.stderr
    assert 20 < report["metrics"]["steps"] < 190
    assert any("No space left on device" in line for line in report["unknown"])
    assert not any("could not be read" in line for line in report["unknown"])


def test_the_record_and_the_log_fill_the_same_disk(machine, mounted):
    logged = ("sh", "-c", '"$@" 2> disk/log', "sh", *GPUWHY, "run", "--record", "disk", "-o", "disk/report.txt", "--")
    done = mounted(*logged, "sh", "-c", '"$@"; echo $?; exit 3', "sh", CPU_PYTHON, script(machine, FILLING))
    assert (done.returncode, done.stdout) == (3, "done\n7\n")


def test_a_report_that_does_not_fit_is_printed(mounted):
    done = mounted(*GPUWHY, "run", "-o", "disk/report.txt", "--", "sh", "-c", f"{FILL}; exit 7")
    assert done.returncode == 7
    assert "started no Python" in done.stderr and "cannot write disk/report.txt: No space left" in done.stderr


@pytest.mark.parametrize("log", ["2> /dev/full", "2>&-", "2>&1 > out | true"], ids=["full", "closed", "no reader"])
@pytest.mark.parametrize(
    "command",
    [(*GPUWHY, "run", "--", *FAILS), ("python", "-c", "import gpuwhy.auto; print('done'); exit(7)")],
    ids=["run", "auto"],
)
def test_a_log_that_cannot_be_written_changes_neither_output_nor_exit_code(machine, command, log):
    done = machine.run("bash", "-o", "pipefail", "-c", f'touch out; "$@" {log}', "bash", *command)
    assert (done.returncode, done.stdout + (machine.folder / "out").read_text()) == (7, "done\n")


@pytest.mark.parametrize("command", [("rules",), ("rules", "input-bound"), ("explain", __file__)], ids=str)
def test_output_to_a_full_disk_is_one_sentence(machine, command):
    done = machine.run("sh", "-c", '"$@" > /dev/full', "sh", *GPUWHY, *command)
    assert (done.returncode, done.stderr) == (2, "gpuwhy: No space left on device\n")


def test_a_record_that_is_deleted_midway(machine):
    done = machine.gpuwhy("run", "--record", "kept", "--", "sh", "-c", 'rm -r kept; "$@"; exit 7', "sh", *JOB)
    assert (done.returncode, "Traceback" in done.stderr, "cannot read the record" in done.stderr) == (7, False, True)


READ_ONLY = "mount --bind home home; mount -o remount,bind,ro home"


def test_a_read_only_home(machine, mounted, unwatched):
    done = mounted(*GPUWHY, "run", "--", *JOB, before=READ_ONLY)
    assert (done.returncode, done.stdout) == (0, unwatched)
    assert "Read-only file system. It goes to" in done.stderr and "Training runs on" in done.stderr
    assert "Training runs on" in mounted(*GPUWHY, "show", "tmp", before=READ_ONLY).stdout


def test_no_home_at_all(machine):
    if not allowed(*HOMELESS, "true"):
        pytest.skip("this system allows no user namespaces")

    def gpuwhy(*arguments):
        done = machine.run(*HOMELESS, *GPUWHY, *arguments, env={"TMPDIR": str(machine.home)})
        assert "Traceback" not in done.stderr
        return done

    done = gpuwhy("run", "--", *FAILS)
    assert (done.returncode, done.stdout, "there is no home folder" in done.stderr) == (7, "done\n", True)
    assert "home" not in gpuwhy("run", "--record", "kept", "--", *FAILS).stderr
    assert "started no Python" in gpuwhy("show", "kept").stdout
    assert "no run has been recorded" in gpuwhy("show").stderr
    assert "there is no home folder" in gpuwhy("fix", "--undo").stderr
    for command in (("check", "--quick", "--format", "markdown"), ("gpus",), ("explain", __file__, "--format", "html")):
        assert gpuwhy(*command).stdout
    assert sorted(path.name for path in machine.folder.iterdir()) == ["home", "kept"]
