"""What the page draws of a real run."""

import os
import shutil
import time
from dataclasses import replace

import pytest

from explain.pastes import rendered
from gpuwhy.analyse.picture import source_of
from gpuwhy.location import Location
from gpuwhy.record import store
from gpuwhy.reports.run.report import report_on
from page.reports import full, words
from support.runs import FORMAT_1, line_of, script

TWO_PHASES = """
    import time, torch
    from planted import learn, on_gpu

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 60

        def __getitem__(self, index):
            PASSWORD = "hunter2"  # <img src=x>
            time.sleep(0.06 * (index < 30))
            return torch.zeros(8)

    model, _ = on_gpu(20)
    kept = []
    for step, x in enumerate(torch.utils.data.DataLoader(Rows())):
        learn(model, x.cuda()).item()
        if step >= 30:
            time.sleep(0.06 + 0)
        if step == 30:
            kept.append(torch.empty(200 << 20, dtype=torch.uint8, device="cuda"))
"""


def mean(columns, kind):
    return sum(one.shares.get(kind, 0) * one.seconds for one in columns) / sum(one.seconds for one in columns)


@pytest.mark.timed
def test_a_run_is_drawn_as_it_went(gpu):
    file = script(gpu, TWO_PHASES, "<b>train.py")
    done = gpu.gpuwhy("run", "--format", "html", "--record", "runs", file, "--name", "swordfish")
    assert (done.returncode, done.stdout) == (0, "")
    page = done.stderr[done.stderr.index("<!doctype html>") :]
    assert not [text for text in ("hunter2", "swordfish", "<img", "<b>train") if text in page]
    assert "def __getitem__(self, index):" in words(page) and "<b>train.py" in words(page)

    report = report_on(store.find(str(gpu.folder / "runs")))
    picture = report.picture()
    third = len(picture.timeline) // 3
    early, late = picture.timeline[:third], picture.timeline[-third:]
    assert mean(early, "loading") > 0.5 and mean(early, "other") < 0.15
    assert mean(late, "other") > 0.5 and mean(late, "loading") < 0.15
    assert mean(picture.timeline, "busy") == pytest.approx(report.metrics["gpu_busy"], abs=0.04)
    assert picture.timeline[0].start == pytest.approx(report.metrics["startup_s"], abs=0.1)
    slowest = {line.location.line for line in picture.lines[:2]}
    assert slowest == {line_of(file, "0.06 *"), line_of(file, "0.06 +")}
    tensors = next(curve.points for curve in picture.memory[0].curves if curve.label.startswith("Tensors"))
    assert tensors[-1][1] - tensors[5][1] == pytest.approx(200 << 20, rel=0.05)

    file.write_text("import this\n" * 3 + file.read_text())
    later = words(gpu.gpuwhy("show", "runs", "--format", "html").stdout)
    assert "has been saved since" in later and "time.sleep(0.06 + 0)" in later and "__getitem__(self" not in later


def test_a_record_from_another_machine_shows_the_lines_that_it_holds():
    report = report_on(FORMAT_1)
    assert "cannot be read from here" in words(report) and report.lines[0].location.code in words(report)
    assert mean(report.picture().timeline, "busy") == pytest.approx(report.metrics["gpu_busy"], abs=0.03)
    assert "picture" not in report.to_dict()


def test_a_record_that_was_cut_anywhere_gets_a_page(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "run")
    [file] = (tmp_path / "run").glob("process-*")
    whole = file.read_bytes()
    for size in range(0, len(whole), len(whole) // 25):
        file.write_bytes(whole[:size])
        report = report_on(tmp_path / "run")
        assert report.verdict[:20] in words(report) and "could not be drawn" not in words(report)


def test_a_picture_that_fails_costs_only_the_charts():
    report = replace(full("The verdict"), picture=lambda: {}["ram"])
    assert "The verdict" in words(report) and "could not be drawn" in words(report)
    assert "The verdict" in rendered(replace(report, picture=pytest.fail), "text")


def test_of_a_thousand_ranks_the_slowest_is_shown():
    ranks = tuple({"rank": rank, "state": "finished", "straggler": rank == 777} for rank in range(1024))
    seen = words(replace(full("Slow"), ranks=ranks))
    assert "777 slowest" in seen and "32 of 1024 ranks" in seen


@pytest.mark.parametrize(
    "saved",
    [
        "\n\f# é\nif x:\n\twait()\n".encode(),
        "\ufeff\r\n\f# é\r\nif x:\r\n\twait()".encode(),
        "# coding: cp1252\n\f# é\nif x:\n\twait()\n".encode("cp1252"),
    ],
    ids=["clean", "bom and crlf", "cp1252"],
)
def test_lines_are_numbered_as_python_numbers_them(tmp_path, saved):
    (tmp_path / "a.py").write_bytes(saved)
    source = source_of(str(tmp_path / "a.py"), [Location(str(tmp_path / "a.py"), 4, "wait()")], time.time() + 5)
    assert (source.trouble, source.lines[2], source.lines[3], source.lines[4]) == (None, "\f# é", "if x:", "\twait()")


@pytest.mark.parametrize(
    ("text", "age", "trouble"),
    [
        ("x = 2\nwait()\n", 5, "changed"),
        ("x = 1\nother()\n", -5, "changed"),
        ("", -5, "changed"),
        (None, -5, "unreadable"),
    ],
    ids=["a line nearby", "by a clock that is behind", "emptied", "now a pipe"],
)
def test_a_file_that_may_not_be_the_one_that_ran_is_not_quoted(tmp_path, text, age, trouble):
    file = tmp_path / "a.py"
    os.mkfifo(file) if text is None else file.write_text(text)
    source = source_of(str(file), [Location(str(file), 2, "wait()")], time.time() - age)
    assert (source.trouble, source.lines) == (trouble, {2: "wait()"})
