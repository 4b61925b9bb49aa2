"""The formats, on every command that needs no job, and the schema."""

import copy
import io
import json
import subprocess
from dataclasses import fields, replace

import pytest
from jsonschema import Draft202012Validator

from explain.pastes import CASES, MIXED, rendered
from gpuwhy import render
from gpuwhy.location import Location
from gpuwhy.render import plain
from gpuwhy.report import Finding, Fix, LineShare, Report, Table
from gpuwhy.reports.explain.report import explain
from page.reports import full, words
from support.runs import FORMAT_1
from support.schema import SCHEMA, faults, validated

PATCH = "--- a/train.py\n+++ b/train.py\n@@ -1,3 +1,3 @@\n def main():\n \n-\tload({0})\n+\tload({0}, 4)\n".format(
    "x, " * 50
)
COMMANDS = (
    ("check", "--quick"),
    ("explain",),
    ("fix", "--undo"),
    ("gpus",),
    ("watch", "--seconds", "1"),
    ("show", FORMAT_1),
    ("compare", FORMAT_1, FORMAT_1),
    ("rules", "input-bound"),
)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def on_terminal(monkeypatch, report, **variables):
    for name, value in {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "1", **variables}.items():
        monkeypatch.setenv(name, value)
    terminal = Terminal()
    render.write(report, terminal)
    return terminal.getvalue()


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_every_command_writes_a_page_and_valid_json(gpu, command):
    report = validated(json.loads(gpu.gpuwhy(*command, "--format", "json", input=MIXED).stdout))
    page = gpu.gpuwhy(*command, "--format", "html", input=MIXED + "\u6211", env={"PYTHONIOENCODING": "cp1252"}).stdout
    assert page.startswith("<!doctype html>") and page.isascii()
    said = report.get("verdict") or report["rules"][0]["title"]
    assert command[0] == "watch" or said[:25] in words(page)  # what runs on this machine may have changed


def test_a_patch_applies_as_it_is_printed(monkeypatch, tmp_path):
    report = replace(full("Faster"), patch=PATCH)
    for text in (on_terminal(monkeypatch, report), rendered(report, "text"), rendered(report, "markdown")):
        (tmp_path / "train.py").write_text("def main():\n\n\tload({})\n".format("x, " * 50))
        subprocess.run(["git", "apply"], input=text, text=True, cwd=tmp_path, check=True)
        assert (tmp_path / "train.py").read_text().endswith(", 4)\n")


def test_a_wide_table_is_folded_on_a_terminal_and_not_in_a_pipe(monkeypatch):
    row = ("num_workers=4, persistent_workers=True at train.py:52", "2.1x", "faster beyond the noise, and kept")
    report = Report("problem", "Faster.", table=Table(("Change", "Gain", "Result"), (row,)))
    folded = on_terminal(monkeypatch, report)
    assert max(map(len, folded.splitlines())) < 80
    assert sorted(folded.split()) == sorted(rendered(report, "text").split())
    assert "  ".join(row) in rendered(report, "text")


def test_no_color_leaves_no_escape_code(monkeypatch):
    assert "\x1b[" in on_terminal(monkeypatch, full("Slow"), NO_COLOR="")
    assert "\x1b" not in on_terminal(monkeypatch, full("Slow"))


def test_the_proof_is_told_from_the_cure():
    fix = Fix("Use workers.", ("pip install pillow-simd",), proof="gpuwhy tune -- python train.py")
    text = rendered(
        Report("problem", "Slow.", (Finding("input-bound", "warning", "measured", "Slow.", fix=fix),)), "text"
    )
    assert "Run     pip install" in text and "Prove   gpuwhy tune" in text


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_rows_of_one_line_are_told_apart_by_what_it_called(form):
    fit = Location("train.py", 9, "trainer.fit(model)")
    lines = (LineShare(0.4, "loading", fit, inside="PIL.Image.open"), LineShare(0.2, "other", fit, inside="torch.save"))
    text = rendered(Report("problem", "Slow.", lines=lines), form)
    assert "in PIL.Image.open" in text and "in torch.save" in text


def test_the_printed_schema_is_one_and_names_every_field(bare):
    Draft202012Validator.check_schema(SCHEMA)
    assert json.loads(bare.gpuwhy("schema").stdout) == SCHEMA
    assert set(Report("unknown", "?").to_dict()) == set(SCHEMA["$defs"]["report"]["properties"])
    (finding,) = Report("problem", "?", (Finding("id", "error", "likely", "?"),)).to_dict()["findings"]
    assert [set(finding), set(finding["fix"])] == [
        set(SCHEMA["$defs"][name]["properties"]) for name in ("finding", "fix")
    ]
    for name, kind in (("line", LineShare), ("location", Location)):
        assert {field.name for field in fields(kind)} == set(SCHEMA["$defs"][name]["properties"])


def test_every_paste_gives_a_valid_report():
    assert not [fault for text, _ in CASES.values() for fault in faults(explain(text).to_dict())]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("schema", 2),
        ("status", "fine"),
        ("status", "healthy"),  # beside an error
        ("metrics.gpu_busy", 26),
        ("metrics.steps", 1.5),
        ("findings.0.severity", "fatal"),
        ("findings.0.location.line", "41"),
        ("findings.0.fix.commands", "pip install torch"),
        ("lines.0.share", None),
        ("ranks.0.wait_share", -0.1),
        ("gpus", [{"index": 0}]),
        ("trials", [{}]),
        ("differences", [{"name": "torch"}]),
    ],
)
def test_the_schema_catches_a_mistake_and_allows_an_added_field(path, value):
    report = holder = copy.deepcopy(full("Slow").to_dict())
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        holder = holder[key]
    holder["added_later"] = 1
    assert not faults(report)
    holder[last] = value
    assert faults(report)


def test_a_table_is_folded_only_to_a_width_that_it_does_not_fit():
    command = "python train.py --data [b]/a/long/path/to/the/data --epochs 3"
    report = Report("healthy", "Fine.", table=Table(("GPU", "Command"), (("0 Tesla T4", command),)))
    assert plain.table(report) == plain.table(report, width=80) == ["GPU         Command", f"0 Tesla T4  {command}"]
    _, *folded = plain.table(report, width=32)
    assert max(map(len, folded)) <= 32
    assert "".join(row[12:] for row in folded).replace(" ", "") == command.replace(" ", "")
