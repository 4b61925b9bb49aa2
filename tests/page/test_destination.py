"""`-o` replaces a new or empty file, or an earlier report, and nothing else."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwhy.cli import main
from gpuwhy.render import FORMATS

GPUWHY = (sys.executable, "-m", "gpuwhy")
RECORD = Path(__file__).parents[1] / "run/records/format-1"
COMMANDS = ("check", "run", "explain", "fix", "tune", "watch", "gpus", "show", "compare", "rules", "demo")
PASTES = {"broken.log": "RuntimeError: No CUDA GPUs are available", "vague.log": "hello"}
REPORTING = (
    ("explain", "broken.log"),
    ("explain", "vague.log"),
    ("show", str(RECORD)),
    ("show", "--list", str(RECORD.parent)),
    ("rules",),
    ("rules", "input-bound"),
)


@pytest.fixture(autouse=True)
def _in_a_folder_with_pastes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name, text in PASTES.items():
        Path(name).write_text(text)


def replaces(content):
    Path("target").write_bytes(content)
    code = main(["rules", "gpu-bound", "--format", "json", "-o", "target"])
    assert (code == 2) == (Path("target").read_bytes() == content)
    return code == 0


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_refuses_before_it_does_anything(command, capsys):
    Path("helpers.py").write_text("X = 1\n")
    job = ["--", "touch", "started"] * (command in ("run", "tune"))
    assert main([command, "-o", "helpers.py", *job]) == 2
    assert (Path("helpers.py").read_text(), Path("started").exists()) == ("X = 1\n", False)
    assert "would overwrite helpers.py" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        b"lr: 1\n",
        b"\n",
        b"PK\x03\x04\xff\xfe" * 99,
        b'{"schema": 1, "status": "done", "rules": []}',
        b"<!doctype html>\n<html>\n<title>gpuwhy: my notes</title></html>\n",
        b"Training runs on the GPU now.\n\n1. Ask Ada why it is slow.\n",
        b"input-bound: what I learnt about it.\n",
        (RECORD / "run.json").read_bytes(),
        (RECORD / "supervisor.jsonl").read_bytes(),
    ],
    ids=range(9),
)
def test_what_is_no_report_stays(content):
    assert not replaces(content)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("command", REPORTING, ids=range(len(REPORTING)))
def test_a_report_is_replaced_whether_written_or_redirected_and_a_log_with_one_is_not(command, format, capsys):
    main([*command, "--format", format])
    main([*command, "--format", format, "-o", "report"])
    for report in (capsys.readouterr().out.encode(), Path("report").read_bytes()):
        assert replaces(report) and replaces(report.replace(b"\n", b"\r\n"))
        assert not replaces(b"epoch 1: loss 0.3\nepoch 2: loss 0.2\n\n" + report)


@pytest.mark.parametrize("format", FORMATS)
def test_a_report_that_someone_added_to_stays(format):
    main(["explain", "broken.log", "--format", format, "-o", "report"])
    report = Path("report").read_bytes()
    assert not replaces(report + b"\nIt is the driver.\n")
    lines = report.splitlines(keepends=True)
    assert not replaces(b"".join([*lines[:2], b'  "note": "it is the driver",\n', *lines[2:]]))


def test_an_empty_file_is_taken_and_keeps_its_link_and_permissions():
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    assert main(["explain", "vague.log", "-o", "link"]) == 0
    assert ("recognised" in Path("real").read_text(), Path("real").stat().st_mode & 0o777) == (True, 0o600)


def test_a_file_that_the_job_makes_stays_and_the_report_goes_beside_it():
    job = "echo weights > out.txt; echo more > out-1.txt; exit 7"
    done = subprocess.run([*GPUWHY, "run", "-o", "out.txt", "--", "sh", "-c", job], capture_output=True, text=True)
    assert (done.returncode, Path("out.txt").read_text(), Path("out-1.txt").read_text()) == (7, "weights\n", "more\n")
    assert "The report is in out-2.txt" in done.stderr and "started no Python" in Path("out-2.txt").read_text()


def test_devices_and_pipes_take_it_and_a_log_behind_them_is_not_emptied():
    Path("log").write_text("earlier\n")
    os.mkfifo("pipe")
    script = '"$@" /dev/stdout >> log; "$@" /dev/fd/3 3>> log; cat pipe >> log & "$@" pipe; wait; "$@" /dev/null'
    subprocess.run(["sh", "-ec", script, "sh", *GPUWHY, "explain", "vague.log", "-o"], check=True, timeout=60)
    log = Path("log").read_text()
    assert (log.startswith("earlier\n"), log.count("was recognised")) == (True, 3)
