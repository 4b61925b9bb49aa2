"""A command or a patch shows no secret, and still does its work."""

import difflib
import json
import os
import subprocess
import sys

import pytest

from gpuwhy import shell
from gpuwhy.probe.secrets import Secrets
from gpuwhy.render import gate, patches
from gpuwhy.report import Finding, Fix, Report

SECRET = "hunter 2$'x"
ECHO = (sys.executable, "-S", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))")
MIRROR = "https://ada:hunter@mirror.example/whl"


def advised(words, syntax="posix"):
    finding = Finding(
        "input-bound", "warning", "measured", "Slow.", fix=Fix("Run it.", (shell.command(words, syntax),))
    )
    return gate.passed(Report("problem", "Slow.", (finding,))).findings[0].fix


def received(fix, **variables):
    done = subprocess.run(["sh", "-c", fix.commands[0]], env={**os.environ, **variables}, capture_output=True)
    return json.loads(done.stdout) if done.stdout else None


@pytest.mark.parametrize(
    ("words", "variable", "value"),
    [
        (["--hub-token", SECRET, "--lr", "3"], "LAB_TOKEN", SECRET),
        ([f"--password={SECRET}"], "ANY_NAME", SECRET),
        (["--index-url", f"{MIRROR}/cu126"], "GPUWHY_TORCH_INDEX", MIRROR),
    ],
)
def test_a_secret_of_the_environment_is_referred_to(monkeypatch, words, variable, value):
    monkeypatch.setenv(variable, value)
    fix = advised([*ECHO, *words])
    assert (fix.text, "hunter" in fix.commands[0], received(fix)) == ("Run it.", False, words)


def test_a_mirror_that_a_record_has_hidden_is_referred_to(monkeypatch):
    monkeypatch.setenv("GPUWHY_TORCH_INDEX", MIRROR)
    assert received(advised([*ECHO, "https://<token>@mirror.example/whl/cu126"])) == [f"{MIRROR}/cu126"]


def test_any_other_is_asked_for_and_nothing_runs_without_it():
    words = ["--token", SECRET, "db.password=hunter3", "--data", "s3://ada:hunter4@store/a b"]
    fix = advised([*ECHO, *words])
    values = {"YOUR_TOKEN": SECRET, "YOUR_DB_PASSWORD": "hunter3", "YOUR_DATA": words[-1]}
    assert all(name in fix.text for name in values) and "hunter" not in str(fix)
    assert (received(fix), received(fix, **values)) == (None, words)


@pytest.mark.parametrize(("syntax", "spelled"), [("cmd", '"%YOUR_TOKEN%"'), ("powershell", '"${env:YOUR_TOKEN}"')])
def test_windows_shells_get_their_own_variables(syntax, spelled):
    fix = advised(["train", "--token", SECRET], syntax)
    assert (fix.commands[0], "YOUR_TOKEN" in fix.text) == (f"train --token {spelled}", True)


def patched(secret_line):
    """Lines 4, 8 and the last, which has no end, are changed."""
    before = [f"x{number} = {number}\n" for number in range(1, 15)] + ["last = 0"]
    before[secret_line - 1] = 'login("hunter")\n'
    after = [*before[:3], "new = 1\n", before[3].replace("\n", "  # 4\n"), *before[4:7], *before[8:-1], "last = 1"]
    rows = difflib.unified_diff(before, after, "a/train.py", "b/train.py", n=2)
    patch = "".join(row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n" for row in rows)
    return "".join(before), "".join(after), gate.passed(Report("problem", "Slow.", patch=patch))


@pytest.mark.parametrize("tool", ["git apply", "patch -p1"])
@pytest.mark.parametrize(("line", "beside"), [(2, False), (3, True), (6, False), (9, True), (13, False), (14, True)])
def test_a_patch_leaves_out_the_context_that_holds_a_secret(tmp_path, tool, line, beside):
    before, after, report = patched(line)
    assert ("hunter" in report.patch, report.notes) == (False, (patches.NO_CONTEXT,) * beside)
    (tmp_path / "train.py").write_text(before)
    command = tool.split() + ["--unidiff-zero"] * (beside and tool == "git apply")
    subprocess.run(command, input=report.patch.encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "train.py").read_text() == after


def test_a_patch_of_the_secrets_own_line_says_how_to_apply_it():
    _, _, report = patched(4)
    assert ("hunter" in report.patch, report.notes, gate.passed(report)) == (False, (patches.MASKED,), report)


@pytest.mark.parametrize(
    ("value", "hidden"),
    [("XKCD16pw", True), ("s3cr3t!pass", True), ("8080:8080", False), ("gpu_a100", False), ("production", False)],
)
def test_the_option_p_may_give_a_password(value, hidden):
    words = ["train", "-p", value]
    said = Secrets({}, words).in_text(f"denied: Namespace(p='{value}')")
    assert (value not in advised(words).commands[0], value not in said) == (hidden, hidden)
