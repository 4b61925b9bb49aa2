"""The text report is short, and the rest is in --verbose and the other formats."""

import io
import json
import re
from dataclasses import replace

import pytest

from gpuwhy import render
from gpuwhy.cli import main
from gpuwhy.report import Finding, Fix, Report
from support.runs import FORMAT_1


def text_of(report, verbose=False):
    render.write(report, page := io.StringIO(), verbose=verbose)
    return page.getvalue()


def test_a_report_with_one_finding_has_about_a_hundred_words(capsys):
    main(["show", str(FORMAT_1)])
    assert 40 < len(re.findall(r"\S*\w\S*", capsys.readouterr().out)) <= 110


def cause(name, speedup):
    fix = Fix(f"Fix {name}.", alternatives=(f"Other ways for {name}.",))
    evidence = (f"Key to {name}.", f"More on {name}.")
    return Finding(name, "warning", "measured", f"{name} is slow.", evidence, None, fix, {"speedup": speedup})


def test_a_small_gain_beside_a_large_one_is_one_line():
    report = Report("problem", "Slow.", (cause("large", 3), cause("middle", 1.6), cause("small", 1.1)))
    short, whole = text_of(report), text_of(report, verbose=True)
    assert all(words in short for words in ("Key to large", "Fix large", "Fix middle", "3. small is slow"))
    left_out = ("More on large", "Other ways for large", "Key to small", "Fix small")
    assert [(words in short, words in whole) for words in left_out] == [(False, True)] * 4
    assert "Fix small" in text_of(replace(report, findings=report.findings[2:]))


@pytest.mark.parametrize(
    ("name", "options", "begins"),
    [
        ("report.HTML", (), "<!doctype html"),
        ("report.md", (), "### gpuwhy report"),
        ("report.json", (), "{"),
        ("report.log", (), "training runs"),
        ("report.json", ("--format", "text"), "training runs"),
    ],
)
def test_the_name_of_the_file_chooses_the_format(tmp_path, name, options, begins):
    main(["show", str(FORMAT_1), "-o", str(tmp_path / name), *options])
    written = (tmp_path / name).read_text()
    assert written.lower().startswith(begins)
    assert begins != "{" or json.loads(written)["findings"][0]["fix"]["alternatives"]
