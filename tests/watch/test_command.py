"""`gpuwhy watch` as a command: pipes, formats, bad input, and machines with nothing to watch."""

import pytest

from support.tenants import working

pytestmark = pytest.mark.simulated


def test_a_pipe_gets_one_report_in_its_encoding(simulate):
    machine = simulate("t4")
    with working(machine, name="[red]训练\x1b[2J.py") as job:
        result = machine.gpuwhy("watch", env={"PYTHONIOENCODING": "cp1252"}, encoding="cp1252")
    assert (result.returncode, result.stderr, "\x1b" in result.stdout) == (0, "", False)
    assert rf"[red]\u8bad\u7ec3\x1b[2J.py (pid {job.pid})" in result.stdout


@pytest.mark.parametrize("format", ["markdown", "html"])
def test_other_formats_hold_the_cards_and_the_jobs(simulate, format):
    machine = simulate("t4")
    with working(machine, name="<b>.py") as job:
        assert machine.gpuwhy("watch", "--seconds", 0.5, "--format", format, "-o", "report").returncode == 0
    page = (machine.folder / "report").read_text()
    assert ("Tesla T4" in page, f"pid {job.pid}" in page, "<b>.py" in page) == (True, True, False)


def test_a_forum_post_and_a_page_leave_the_command_line_out(simulate):
    machine = simulate("t4")
    with working(machine, mebibytes=777):
        formats = ("text", "markdown", "html")
        reports = [machine.gpuwhy("watch", "--seconds", 0.3, "--format", name).stdout for name in formats]
    assert ["tenant.py 777" in report for report in reports] == [True, False, False]


@pytest.mark.parametrize(
    ("options", "cause"),
    [(("t4", "--fault", "mismatch"), "driver-library-mismatch"), (("none",), "no-cuda-gpu")],
    ids=["mismatch", "no GPU"],
)
def test_a_machine_with_nothing_to_watch_says_why_at_once(simulate, look, options, cause):
    seen = look(simulate(*options), seconds=600, code=1)
    assert seen.ids[0] == cause, seen


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--pid", "99999999999999"), "there is no process 99999999999999"),
        (("--pid", "train.py"), "not a process id"),
        (("--seconds", "nan"), "not a number of seconds"),
        (("--seconds", "0"), "not a number of seconds"),
        (("--interval", "60"), "not between"),
    ],
)
def test_bad_usage_is_named(bare, arguments, words):
    result = bare.gpuwhy("watch", *arguments)
    assert (result.returncode, result.stdout, words in result.stderr) == (2, "", True)
