"""Records: finding them, and reading them whole, cut short or damaged."""

import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwhy.probe.names import FORMAT
from gpuwhy.record import store
from gpuwhy.reports.run.report import report_on
from support.machines import CPU_PYTHON
from support.runs import FORMAT_1, RECORDS, place, script, show, watch


@pytest.fixture
def record(tmp_path):
    return Path(shutil.copytree(FORMAT_1, tmp_path / "record"))


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_record_of_each_format_opens_whole_without_its_source_or_its_machine(bare, version):
    """Beside each record lies what the gpuwhy that made it said. Every one of its files has a part in that."""
    folder = RECORDS / f"format-{version}"
    assert json.loads((folder / store.MANIFEST).read_text())["format"] == version
    said, run = json.loads(folder.with_suffix(".json").read_text()), show(bare, folder)
    assert (run.ids, list(place(run.first)), run.report["unknown"]) == (said["ids"], said["place"], [])
    found = dict(leaves({"metrics": run.metrics, "data": run.first["data"]}))
    expected = dict(leaves({name: said[name] for name in ("metrics", "data")}))
    near = {path: pytest.approx(value, 0.1) if type(value) is float else value for path, value in expected.items()}
    assert {path: found.get(path) for path in expected} == near


def leaves(value, path=""):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}/{key}")
    else:
        yield path, value


def test_show_gives_the_last_run_or_the_given_one(bare):
    loop = "import torch\nmodel = torch.nn.Linear(2, 2)\nfor _ in range({}): model(torch.zeros(2))"
    first = watch(bare, CPU_PYTHON, script(bare, loop.format(11)), options=("--record", "kept"))
    second = watch(bare, CPU_PYTHON, script(bare, loop.format(12)), options=("--record", "kept"))
    assert show(bare).report == show(bare, "kept").report == second.report
    assert show(bare, Path(first.metrics["record"], "run.json")).report == first.report


@pytest.mark.parametrize(
    ("argument", "sentence"),
    [((), "no run has been recorded"), (("nowhere",), "no such file"), (("home",), "is not a record")],
)
def test_show_says_why_there_is_nothing_to_show(bare, argument, sentence):
    done = bare.gpuwhy("show", *argument)
    assert (done.returncode, done.stdout) == (2, "")
    assert sentence in done.stderr


@pytest.mark.parametrize(
    ("manifest", "sentence"), [("{", "is damaged"), ('{"format": 99, "started": 0}', "newer gpuwhy")]
)
def test_a_foreign_or_newer_record_is_refused(bare, record, manifest, sentence):
    (record / "run.json").write_text(manifest)
    done = bare.gpuwhy("show", record)
    assert (done.returncode, sentence in done.stderr) == (2, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_that_windows_saved_again_reads_the_same(record, encoding):
    clean = report_on(record)
    for file in record.glob("*.json*"):
        file.write_text(file.read_text(), encoding=encoding, newline="\r\n")
    assert report_on(record) == clean


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(0, 1), min_size=3, max_size=3))
def test_a_record_cut_anywhere_still_gets_a_report(tmp_path_factory, shares):
    folder = Path(shutil.copytree(FORMAT_1, tmp_path_factory.mktemp("cut") / "record"))
    for file, share in zip(sorted(folder.glob("*.jsonl")), shares, strict=True):
        os.truncate(file, int(file.stat().st_size * share))
    report = report_on(folder)
    assert report.unknown == ()
    assert {finding.id for finding in report.findings} <= {"input-bound"}
    json.dumps(report.to_dict(), allow_nan=False)


def test_a_damaged_line_is_counted_and_the_rest_is_judged(record):
    file = next(record.glob("process-*"))
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join([*lines[:-5], b"\0\xff garbage\n", *lines[-5:]]))
    report = report_on(record)
    assert (report.findings[0].id, report.unknown) == ("input-bound", ("1 line of the record could not be read.",))
