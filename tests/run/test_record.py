"""Records: finding them, and reading them whole, cut short or damaged."""

import ast
import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuwhy
from gpuwhy import cli
from gpuwhy.errors import GpuwhyError
from gpuwhy.probe.names import FORMAT
from gpuwhy.record import events, store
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


def test_a_record_that_a_windows_editor_saved_again_reads_the_same(record):
    clean = report_on(record)
    for file in record.glob("*.json*"):
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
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


@pytest.mark.parametrize(
    ("old", "new"),
    [('"batches":40', '"batches":"all"'), ('"batches":40', '"batches":-1'), ('"trained":40,', "")],
)
def test_a_line_that_does_not_fit_its_type_is_counted_and_the_rest_is_judged(record, old, new):
    for file in record.glob("process-*"):
        file.write_text(file.read_text().replace(old, new))
    report = report_on(record)
    assert (report.findings[0].id, report.unknown) == ("input-bound", ("1 line of the record could not be read.",))


def test_kinds_and_fields_of_a_later_version_are_no_damage(record):
    clean, file = report_on(record), next(record.glob("process-*"))
    file.write_text('{"event":"later"}\n' + file.read_text().replace('"event":"end"', '"event":"end","later":1'))
    assert report_on(record) == clean


def test_a_file_name_that_is_not_utf8_is_no_damage(record):
    for file in record.glob("*.jsonl"):
        file.write_text(file.read_text().replace("/project/", "/caf\\udce9/"))
    report = report_on(record)
    assert ("caf" in report.findings[0].location.file, report.unknown) == (True, ())


@pytest.mark.parametrize("spoil", [lambda text: text.encode("utf-16"), lambda text: text.partition("\n")[2].encode()])
def test_a_record_with_no_readable_process_is_not_said_to_have_had_none(record, spoil):
    file = next(record.glob("process-*"))
    file.write_bytes(spoil(file.read_text()))
    with pytest.raises(GpuwhyError, match="is damaged"):
        report_on(record)


def test_a_bug_is_not_blamed_on_the_record(record, monkeypatch, capsys):
    monkeypatch.setattr("gpuwhy.analyse.job.cores_of", lambda *_: None.usable)
    assert cli.main(["show", str(record)]) == 2
    said = capsys.readouterr().err
    assert ("bug in gpuwhy: AttributeError" in said, "job.py:" in said, "damaged" in said) == (True, True, False)


def test_every_kind_of_event_that_is_written_has_a_type():
    """The reader passes over a kind that it does not know."""
    written = {
        call.args[0].value
        for file in Path(gpuwhy.__file__).parent.rglob("*.py")
        if ".add(" in (text := file.read_text(encoding="utf-8"))
        for call in ast.walk(ast.parse(text))
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(("journal.add", "writer.add"))
        if call.args and isinstance(call.args[0], ast.Constant)
    }
    assert {"stretch", "exit"} <= written <= set(events.KINDS)
