"""The same result, however the text arrives."""

import io
import json
import re
import textwrap

import pytest

from explain.pastes import CASES, MIXED, TRACEBACK, causes, mmengine_log, problems
from gpuwhy.parse import sift
from gpuwhy.parse.source import BLOCK, blocks_of_stream
from gpuwhy.reports.explain.report import explain, explain_blocks


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def prefixed(prefix):
    return each_line(lambda line: prefix + line)


def cut_at(width):
    return each_line(lambda line: "\n".join(line[at : at + width] for at in range(0, len(line), width)))


def notebook(text, **options):
    cell = {
        "cell_type": "code",
        "source": ["main()"],
        "outputs": [{"output_type": "stream", "text": text.splitlines(True)}],
    }
    return json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4}, **options)


FORMS = {
    "as it is": str,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "colours": each_line(lambda line: "\x1b[31m" + line.replace(": ", ":\x1b[0m \x1b[1;32m") + "\x1b[0m"),
    "colours, shown": each_line(lambda line: f"\u2190[31m{line}\u2190[0m"),
    "fenced": lambda text: f"Hello! I get:\n```python\n{text}```\nAny idea?",
    "quoted": prefixed("> > "),
    "bullets": prefixed("  \u2022 "),
    "curly": lambda text: re.sub('"(.*?)"', "\u201c\\1\u201d", re.sub("'(.*?)'", "\u2018\\1\u2019", text)),
    "wrapped": each_line(lambda line: textwrap.fill(line, 60)),
    "cut at 80": cut_at(80),
    "cut at 50": cut_at(50),
    "flattened": lambda text: " ".join(text.split()),
    "unbreakable spaces": lambda text: text.replace(" ", "\xa0"),
    "HTML": lambda text: "<pre>" + text.replace(">", "&gt;").replace('"', "&quot;").replace("\n", "<br>") + "</pre>",
    "rank": prefixed("[rank3]: "),
    "Docker": prefixed("2026-03-01T10:00:00.123456789Z "),
    "Compose": prefixed("trainer-1  | "),
    "logging": prefixed("2026-03-01 10:00:00,123 - train - ERROR - "),
    "loguru": prefixed("2026-03-01 10:00:00.123 | ERROR    | train:main:12 - "),
    "Ray": prefixed("(Worker pid=71) "),
    "JSON log": each_line(lambda line: json.dumps({"log": line + "\n", "stream": "stderr"})),
    "boxed": each_line(lambda line: "\n".join(f"\u2502 {row:76} \u2502" for row in textwrap.wrap(line, 76))),
    "notebook": notebook,
    "notebook, cut short": lambda text: notebook(text, indent=1)[:-40],
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    found = {name: causes(FORMS[form](text)) for name, (text, _) in CASES.items()}
    assert found == {name: expected for name, (_, expected) in CASES.items()}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8", "utf-16", "utf-32", "cp1252"])
def test_encodings(encoding):
    for text, _ in CASES.values():
        text = "D\xe9j\xe0 vu:\r\n" + FORMS["curly"](text)
        assert explain_blocks(blocks_of_stream(io.BytesIO(text.encode(encoding)), "file")) == explain(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(3))
def test_a_block_may_end_inside_a_character(encoding, shift):
    text = "x" * shift + ("\u2588" * 50 + "|\r\n") * 6000
    assert "".join(blocks_of_stream(io.BytesIO(text.encode(encoding)), "file")) == text


def test_bytes_of_another_encoding_do_not_hide_the_error():
    for data in (MIXED.encode("utf-16-le"), b"log\n" + MIXED.encode("utf-16"), f"\u3001\n{MIXED}".encode("sjis")):
        assert problems(explain_blocks(blocks_of_stream(io.BytesIO(data), "file"))) == ["device-mismatch"]


def test_a_notebooks_error_output():
    error = {"output_type": "error", "ename": "RuntimeError", "traceback": ["Cell \x1b[32mIn[2], line 4\x1b[0m", MIXED]}
    picture = {"output_type": "display_data", "data": {"image/png": "A100" * 400_000}}
    [found] = explain(json.dumps({"cells": [{"source": "fit()", "outputs": [picture, error]}], "nbformat": 4})).findings
    assert (found.id, str(found.location)) == ("device-mismatch", "Cell In[2]:4")


def test_a_paste_cut_anywhere_invents_no_cause():
    for text, expected in CASES.values():
        # Without its figures, any out-of-memory message is likely to be the job's own doing.
        allowed = {*expected, "oom-workload-too-large"} if "out of memory" in text else set(expected)
        for end in range(0, len(text), 7):
            assert set(causes(text[:end])) <= allowed, text[:end]


@pytest.mark.parametrize("separator", ["\n", " "])
@pytest.mark.parametrize("position", [0, 3 * BLOCK - 30 - len(TRACEBACK), 3 * BLOCK - sift.AFTER, 1_700_000])
def test_an_error_anywhere_in_a_long_log(position, separator):
    log = (mmengine_log(0.8, 0.01) * 2200).replace("\n", separator)
    report = explain(log[:position] + separator + TRACEBACK + MIXED + log[position:])
    assert problems(report) == ["device-mismatch"]
    assert str(report.findings[0].location) == "train.py:40"
    assert "long" in report.notes[0]


def test_a_message_that_log_prefixes_break_up_in_a_long_log():
    log = mmengine_log(0.8, 0.01) * 1100
    broken = "".join(f"[rank1]: {line}\n" for line in ("AssertionError: Torch not", "compiled with CUDA enabled"))
    assert causes(log + broken + log) == ["cpu-only-build"]


def test_the_middle_of_a_long_log_counts_for_speed():
    fed, starved = mmengine_log(0.8, 0.01) * 200, mmengine_log(0.8, 0.6) * 20_000
    assert causes(fed + starved + fed) == ["input-bound"]
