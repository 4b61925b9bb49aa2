"""What keeps a trial of `tune` harmless, where names ignore case and open files cannot be removed."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.wine import DRIVE, Console

PRECIOUS = {"model.pt": b"weights", "notes.txt": b"notes", "old/a.pt": b"a"}
DESTROYER = """\
import os, shutil, subprocess, sys, time
open("MODEL.PT", "w").close()
with open("draft", "w") as file:
    file.write("new")
os.replace("draft", "Model.pt")
shutil.copy2("model.pt", "notes.txt")
shutil.rmtree("OLD")
os.remove(os.path.abspath("notes.txt").replace(os.sep, "/"))
for command in ("echo new> model.pt", "del notes.txt", "rmdir /s /q old", "ren model.pt other.pt"):
    os.system(command)
subprocess.run([sys.executable, "-I", "-c", "open('notes.txt', 'w')"])
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], creationflags=subprocess.DETACHED_PROCESS)
download = open("half.bin", "w")
time.sleep(600)
"""


@pytest.fixture
def folder(laptop, project):
    """It must be as it was when the test ends, with no process left in it."""
    folder, planted = laptop.folder / "work", {**PRECIOUS, "train.py": DESTROYER.encode()}
    (folder / "old").mkdir(parents=True)
    for name, content in planted.items():
        (folder / name).write_bytes(content)
    yield folder
    deadline = time.monotonic() + 60
    while running_in(folder) and time.monotonic() < deadline:
        time.sleep(0.1)
    left = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert (running_in(folder), left) == ({}, planted)


def running_in(folder):
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == folder and b"python" in (words := (process / "cmdline").read_bytes()):
                found[int(process.name)] = words
    return found


def test_ctrl_c_ends_the_trial_and_leaves_the_files_as_they_were(laptop, folder):
    with Console(laptop, laptop.program, "tune", "--yes", "train.py", cwd=folder) as console:
        console.read_until((folder / "half.bin").exists)
        assert (folder / "half.bin").exists(), console.text
        assert "can change the 4 files" in console.text
        console.interrupt(next(DRIVE.glob("users/*/Temp")))
        console.wait_for("No trial is left running")
        assert console.finish() == 130


def test_a_trial_dies_with_gpuwhy(laptop, folder):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = laptop.start(laptop.program, "tune", "--yes", "train.py", cwd=folder, **quiet)
    while process.poll() is None and not (folder / "half.bin").exists():
        time.sleep(0.1)
    ours = [pid for pid, words in running_in(folder).items() if b"--yes" in words]
    assert ours
    for pid in ours:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    process.wait(60)
