"""The forms in which a trace arrives, and the files that are none."""

import gzip
import json

import pytest

import gpuwhy
from gpuwhy.parse import source
from gpuwhy.parse.trace import events, files, spans, stream
from support import traces

WHOLE = traces.document(traces.training(loading=30_000))
TEXT = json.dumps(WHOLE, indent=1)


@pytest.fixture(autouse=True)
def in_small_pieces(monkeypatch):
    monkeypatch.setattr(source, "BLOCK", 4096)
    monkeypatch.setattr(stream, "BATCH", 8192)
    monkeypatch.setattr(events, "RUN", 100)
    monkeypatch.setattr(spans, "RUN", 100)


def with_arguments(text):
    return TEXT.replace('"args": {', '"args": {' + text + ",")


def old_categories():
    names = {"cpu_op": "Operator", "user_annotation": "Operator", "cuda_runtime": "Runtime", "kernel": "Kernel"}
    renamed = [
        {**one, "cat": names.get(one["cat"], one["cat"]), "tid": str(one["tid"])} for one in WHOLE["traceEvents"]
    ]
    return json.dumps({**WHOLE, "traceEvents": renamed})


FORMS = {
    "gzip": lambda: gzip.compress(TEXT.encode()),
    "bom": lambda: TEXT.encode("utf-8-sig"),
    "utf-16": lambda: TEXT.replace("\n", "\r\n").encode("utf-16"),
    "devices last": lambda: json.dumps({"traceEvents": WHOLE["traceEvents"], "deviceProperties": [traces.A100] * 200}),
    "reversed": lambda: json.dumps({**WHOLE, "traceEvents": WHOLE["traceEvents"][::-1]}),
    "objects within": lambda: with_arguments('"inputs": [{"a": 1}, {"a": "}, {"}]'),
    "windows path": lambda: TEXT[:-1] + r', "traceName": "C:\Users\ann\trace.json"}',
    "not a number": lambda: with_arguments('"memory bandwidth (GB/s)": inf'),
    "sizes with a point": lambda: TEXT.replace(" 4096,", " 4096.0,"),
    "2021": old_categories,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_report(explain, tmp_path, form):
    path, content = tmp_path / "trace.json", FORMS[form]()
    path.write_text(TEXT)
    expected = explain(path)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    assert explain(path) == expected
    assert (expected["findings"][0]["id"], expected["metrics"]["steps"]) == ("input-bound", 4)


def test_the_function_takes_a_trace_too():
    assert gpuwhy.explain(TEXT).findings[0].id == "input-bound"


def without(*categories):
    return json.dumps(traces.document([one for one in WHOLE["traceEvents"] if one["cat"] not in categories]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda: TEXT[:100], "truncated"),
        (lambda: TEXT[: len(TEXT) // 2], "truncated"),
        (lambda: TEXT[:-3], "truncated"),
        (lambda: gzip.compress(TEXT.encode())[:5000], "truncated"),
        (lambda: TEXT.replace('"args":', '"args" 1:', 1), "damaged"),
        (lambda: without("kernel", "gpu_memcpy", "cuda_runtime"), "CPU-only"),
        (lambda: TEXT[:-1] + ",}", "damaged"),
        (lambda: without("kernel"), "CUPTI"),
        (lambda: '{"traceEvents": [{"ph": "X", "cat": "v8", "ts": 1, "dur": 2}]}', "none of PyTorch's operators"),
        (lambda: '{"traceEvents": [1, 2]}', "not a trace from torch.profiler"),
        (lambda: '[{"name": "a", "ph": "X", "ts": 1, "dur": 2, "pid": "CPU functions"}]', "legacy"),
        (lambda: '{"hidden_size": 768}', "not a trace from torch.profiler"),
    ],
)
def test_what_is_no_whole_trace_is_refused_with_the_cause(refusal, tmp_path, content, words):
    data = content()
    (tmp_path / "trace.json").write_bytes(data.encode() if isinstance(data, str) else data)
    assert words in refusal(tmp_path / "trace.json")


def test_a_log_in_json_is_still_read_as_text(explain, tmp_path):
    (tmp_path / "log.json").write_text('{"message": "RuntimeError: Found no NVIDIA driver on your system."}')
    assert explain(tmp_path / "log.json")["status"] == "problem"


@pytest.mark.parametrize("name", ["trace.json", "trace.json.gz"])
def test_a_trace_over_the_limit_is_refused_from_its_beginning(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "MAX_SIZE", len(TEXT) * 10)
    monkeypatch.setattr(files, "SAMPLE", len(TEXT) * 5)
    path, read = traces.write(tmp_path / name, WHOLE["traceEvents"] * 30), []
    with pytest.raises(gpuwhy.GpuwhyError, match="more than the limit"):
        read.extend(map(len, files.blocks_of(str(path))))
    assert sum(read) < files.MAX_SIZE


def test_traces_of_different_jobs_or_beside_text_are_refused(refusal, tmp_path):
    for world in (2, 4):
        traces.write(tmp_path / f"{world}.json", WHOLE["traceEvents"], rank=0, world=world)
    (tmp_path / "log.txt").write_text("Epoch 1")
    assert "different jobs" in refusal(tmp_path)
    assert "log.txt is no readable trace" in refusal(tmp_path / "2.json", tmp_path / "log.txt")
