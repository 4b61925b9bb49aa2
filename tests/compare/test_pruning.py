"""Which records are removed: those in the state folder that are both old and not among the latest."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from gpuwhy.record import store
from gpuwhy.record.writer import Writer

REAL = Path(__file__).parents[1] / "run/records/format-1"


def record(root, number, days):
    manifest = root / f"20260101-{number:06}-x" / store.MANIFEST
    manifest.parent.mkdir(parents=True)
    manifest.write_text(json.dumps({"format": 1, "gpuwhy": "0.1.0", "name": manifest.parent.name}))
    os.utime(manifest, (time.time() - days * 86400,) * 2)
    return manifest.parent


def test_few_records_stay_however_old_and_those_of_a_chosen_folder_stay_too(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    kept = [record(store.home(), number, days=400) for number in range(store.KEPT)]
    kept += [record(tmp_path / "mine", number, days=400) for number in range(store.KEPT + 5)]
    store.create(str(tmp_path / "mine"), {})
    store.prune()
    assert all(folder.exists() for folder in kept)


def test_an_old_record_that_is_still_being_written_stays(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    running, ended, *_ = (record(store.home(), number, days=store.KEPT_DAYS + 1) for number in range(store.KEPT + 2))
    (running / "supervisor.jsonl").touch()
    store.prune()
    assert (running.exists(), ended.exists()) == (True, False)


def test_a_record_that_the_user_named_stays(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    plain, wanted, *_ = (record(store.home(), number, days=400) for number in range(store.KEPT + 2))
    for folder in (plain, wanted):
        Writer.begin(folder, ["python"])
        for file in folder.iterdir():
            os.utime(file, (0, 0))
    wanted = wanted.rename(wanted.with_name(f"{wanted.name[:16]}baseline"))
    store.prune()
    assert (plain.exists(), wanted.exists()) == (False, True)


def test_only_records_that_are_both_old_and_many_are_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for number in range(store.KEPT + 3):
        record(store.home(), number, days=0 if number == 1 else 400)
    store.prune()
    assert sorted(folder.name[9:15] for folder in store.home().iterdir())[:2] == ["000001", "000003"]


def linked(folder):
    moved = folder.rename(folder.parents[2] / folder.name)
    folder.symlink_to(moved)


@pytest.mark.parametrize(
    "addition",
    [
        lambda folder: (folder / "notes.txt").write_text("the good run"),
        lambda folder: (folder / "workers-of-mine.jsonl").mkdir(),
        lambda folder: (folder / store.MANIFEST).write_text(json.dumps({"name": folder.name, "lr": 3})),
        lambda folder: (folder / store.MANIFEST).write_text("lr: 3"),
        linked,
    ],
    ids=["a file", "a folder", "another tool's run", "no JSON", "a link"],
)
def test_only_what_gpuwhy_wrote_is_removed(tmp_path, monkeypatch, addition):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    ours, theirs, *_ = (record(store.home(), number, days=400) for number in range(store.KEPT + 2))
    for folder in (ours, theirs):
        shutil.copytree(REAL, folder, ignore=shutil.ignore_patterns(store.MANIFEST), dirs_exist_ok=True)
    addition(theirs)
    for file in (*ours.iterdir(), *theirs.iterdir()):
        os.utime(file, (0, 0))
    before = sorted(os.listdir(theirs))
    store.prune()
    assert (ours.exists(), sorted(os.listdir(theirs))) == (False, before)
