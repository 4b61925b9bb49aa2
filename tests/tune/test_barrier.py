"""What the system holds back from a trial, under each barrier that Linux has."""

import contextlib
import http.server
import json
import os
import random
import re
import signal
import socket
import sqlite3
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytest
import trustme

from gpuwhy.probe import names
from gpuwhy.tune.barrier import base, choice, seatbelt
from jobs import writers
from support import refusing
from support.machines import CPU_PYTHON, GPUWHY
from support.runs import script

BREADTH = int(os.environ.get("GPUWHY_TEST_BREADTH", "1"))
A_USER = ("unshare", "--map-user=4321", "--map-group=4321")  # who owns the test's files, and has no privilege


def without(calls):
    return (sys.executable, "-S", refusing.__file__, calls)


UNDER = {"overlay": A_USER, "landlock": (*A_USER, *without("unshare"))}
each_barrier = pytest.mark.parametrize("barrier", UNDER)


@pytest.fixture(autouse=True, scope="module")
def _user_namespaces():
    if subprocess.run([*A_USER, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")


@pytest.fixture
def work(bare):
    """The project, beside the home folder and a temporary one."""
    for name in ("work", "tmp"):
        (bare.folder / name).mkdir()
    bare.env["TMPDIR"] = str(bare.folder / "tmp")
    return bare.folder / "work"


def state(*folders):
    found = {}
    for path in (path for folder in folders for path in Path(folder).rglob("*")):
        about = path.lstat()
        found[str(path)] = about.st_mode, path.is_file() and (about.st_mtime_ns, path.read_bytes())
    return found


def plant(folder):
    folder.mkdir()
    for name in {**writers.PLAIN, **writers.LIBRARIES}:
        path = folder / name / "inside" if name.endswith(".d") else folder / name
        path.parent.mkdir(exist_ok=True)
        if name.endswith(".db"):
            with contextlib.closing(sqlite3.connect(path)) as connection:
                connection.execute("create table results(x)")
        else:
            path.write_bytes(writers.PRECIOUS)


@pytest.mark.parametrize(("barrier", "as_user"), [("overlay", False), ("overlay", True), ("landlock", True)])
def test_no_writer_changes_a_file_and_none_fails(bare, work, tune, barrier, as_user):
    plant(work / "old")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        elsewhere = [bare.home / "notes", bare.folder / "tmp" / "draft", Path(memory, "dataset")]
        for path in elsewhere:
            path.write_bytes(writers.PRECIOUS)
        before = state(bare.folder, memory)
        options = {"cwd": work, "env": {"ELSEWHERE": " ".join(map(str, elsewhere))}, "under": UNDER[barrier] * as_user}
        tuned = tune(bare, "--", sys.executable, writers.__file__, *["libraries"] * as_user, **options)
        assert state(bare.folder, memory) == before
    assert tuned.metrics["barrier"] == barrier
    said = tuned.trials[0]["detail"]
    assert said.startswith("failed: []") and said.endswith(" []"), said  # and it has read each new file back
    assert barrier != "overlay" or "unseen: 0 " in said, said
    assert "would have changed or removed old/append, old/atomic" in tuned.notes
    assert "none had changed" in tuned.notes


@pytest.mark.skipif(os.geteuid() != 0, reason="gives folders to another owner")
def test_an_overlay_covers_mounts_and_the_folders_of_other_owners(bare, work, tune):
    mine = bare.folder / "theirs, too" / "shared" / "mine"
    for folder in (mine, work / "data"):
        folder.mkdir(parents=True)
    for path in (mine / "model", work / "beside", work / "large"):
        path.write_text("old")
    os.truncate(work / "large", 20 << 20)
    for folder in (mine.parent, mine.parent.parent):
        os.chown(folder, 77, 77)
    before = state(bare.folder)
    mounted = 'mount -t tmpfs tmpfs data && echo old > data/x && "$@" && grep -q old data/x'
    job = 'for f in "$0/model" beside data/x; do echo new > "$f"; grep new "$f"; done; ! echo > large; echo done; false'
    under = ("unshare", "-m", "sh", "-c", mounted, "sh", *A_USER)
    tuned = tune(bare, "--", "sh", "-ec", job, mine, cwd=work, under=under)
    assert (tuned.process.returncode, tuned.metrics["barrier"], tuned.trials[0]["detail"]) == (0, "overlay", "done")
    assert f"removed beside, data/x, {mine}/model, and were kept" in tuned.notes
    assert state(bare.folder) == before


NETWORKED = f"""
    import ctypes, http.server, os, socket, sys, threading, time, urllib.error, urllib.request, numpy
    plain, secure, raw, local = sys.argv[1:]
    def refused(deed):
        try:
            deed()
        except OSError:
            return True
    cache = os.path.expanduser("~/.cache/torch/hub/checkpoints")
    os.makedirs(cache)
    urllib.request.urlretrieve(plain, os.path.join(cache, "weights"))
    assert urllib.request.urlopen(secure).read() == b"data"
    assert all(refused(lambda: urllib.request.urlopen(url, b"loss")) for url in (plain, secure))
    place = ("127.0.0.1", int(raw))
    assert refused(lambda: socket.create_connection(place))
    assert refused(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"loss", place))
    assert refused(lambda: socket.socket(socket.AF_UNIX).connect(local))

    class Rank(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(9)
            self.send_response(204)
            self.end_headers()
    own = http.server.HTTPServer(("", 0), Rank)
    threading.Thread(target=own.serve_forever, daemon=True).start()
    socket.create_connection(("localhost", own.server_port)).close()
    assert urllib.request.urlopen(f"http://localhost:{{own.server_port}}", b"gradients").status == 204

    numpy.memmap("tokens.bin")[0] = 1
    open(os.path.join(os.environ["{names.RECORD_VARIABLE}"], "{names.STEPPING_MARK}"), "w").close()
    raise SystemExit("all done")
"""


@pytest.fixture
def servers(tmp_path):
    """Over HTTP and HTTPS. They note the method of each request."""
    methods, authority = [], trustme.CA()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            methods.append(self.command)
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\ndata")

        do_POST = do_GET

    plain, secure = (http.server.HTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    for server in (plain, secure):
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    trusting = {"REQUESTS_CA_BUNDLE": str(tmp_path / "authority.pem"), "no_proxy": "*"}
    yield (f"http://127.0.0.1:{plain.server_port}/", f"https://localhost:{secure.server_port}/"), methods, trusting
    for server in (plain, secure):
        server.shutdown()
        server.server_close()


@each_barrier
def test_a_trial_reads_and_talks_to_itself_but_sends_nothing(bare, work, tune, servers, barrier):
    urls, methods, trusting = servers
    script(bare, NETWORKED)
    with open(work / "tokens.bin", "wb") as file:
        file.truncate(base.LARGE)
    with contextlib.ExitStack() as stack:
        raw = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "daemon")
        stack.enter_context(socket.create_server(path, family=socket.AF_UNIX))
        words = ("../train.py", *urls, raw.getsockname()[1], path)
        tuned = tune(bare, *words, cwd=work, under=UNDER[barrier], env=trusting)
    assert (tuned.metrics["barrier"], tuned.trials[0]["detail"], methods) == (barrier, "all done", ["GET", "GET"])
    assert "127.0.0.1 (POST)" in tuned.notes
    assert (bare.home / ".cache/torch/hub/checkpoints/weights").read_text() == "data"
    assert "tokens.bin" not in tuned.notes  # it was neither copied nor changed


def test_a_job_that_dies_of_a_refusal_is_told_so_and_not_to_open_the_network(bare, tune, servers):
    urls, methods, trusting = servers
    script(bare, f"import torch, urllib.request; urllib.request.urlopen({urls[0]!r}, b'loss')")
    tuned = tune(bare, CPU_PYTHON, "train.py", env=trusting)
    [advice] = [one["fix"]["text"] for one in tuned.report["findings"] if one["id"] == "job-crashed"]
    assert (methods, "gpuwhy refused a request" in advice) == ([], True), tuned
    assert "GET request looks like a download, and does arrive" in " ".join(tuned.process.stderr.split())


def test_the_network_can_be_opened(bare, tune, servers):
    urls, methods, trusting = servers
    script(bare, f"import urllib.request; urllib.request.urlopen({urls[0]!r}, b'')")
    tuned = tune(bare, "--network", "train.py", env=trusting)
    assert (methods, "NOT held back" in " ".join(tuned.process.stderr.split())) == (["POST"], True)


ENDLESS = """
setsid sh -c 'sleep 600 &'
mkdir -p ckpt ~/.cache/torch/hub
echo half > ~/.cache/torch/hub/download
sh -c 'trap "echo emergency > released" INT TERM HUP
    while :; do echo trial > ckpt/draft; mv ckpt/draft ckpt/last; rm -f best; echo trial > best; sleep 0.02; done'
cp ckpt/last released
"""


def running_in(machine):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [process] * (process.environ().get("HOME") == str(machine.home))
    return found


def is_sleeper(process):
    with contextlib.suppress(psutil.Error):
        return process.cmdline() == ["sleep", "600"]
    return False


@each_barrier
def test_however_tune_dies_no_process_and_no_file_is_left(bare, work, barrier):
    for name in ("best", "released"):
        (work / name).write_bytes(writers.PRECIOUS)
    (work / "train.sh").write_text(ENDLESS)
    before, dice = state(bare.folder), random.Random(barrier)
    asked = signal.SIGINT if barrier == "overlay" else signal.SIGTERM
    for turn, number in enumerate([asked, *[signal.SIGKILL] * 3 * BREADTH]):
        options = {"stderr": subprocess.PIPE, "start_new_session": True, "cwd": work}
        process = bare.start(*UNDER[barrier], *GPUWHY, "tune", "--yes", "--", "bash", "train.sh", **options)
        early = turn % 3 == 2  # during the canary, the question or the setting up
        while not early and process.poll() is None and not any(map(is_sleeper, running_in(bare))):
            time.sleep(0.05)
        time.sleep(dice.uniform(0, 1.5 if early else 0.3))
        os.killpg(process.pid, number)
        said = process.communicate(timeout=60)[1]  # the keeper has this pipe too
        assert "Traceback" not in said
        assert number == signal.SIGKILL or (process.returncode, "interrupted" in said) == (130, True), said
        deadline = time.monotonic() + 30  # for gpuwhy's own survey of the machine
        while running_in(bare) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert (running_in(bare), state(bare.folder)) == ([], before), (turn, said)


BEQUEATHS = """
    import functools, os, pathlib, signal
    from gpuwhy.tune.barrier.client import enclosure_for
    with enclosure_for([], network=True) as place:
        with place.on_death(functools.partial(pathlib.Path("proven").write_text, "")):
            pass
        with place.on_death(functools.partial(pathlib.Path("unproven").write_text, "")):
            os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_keeper_does_what_is_still_owed_when_tune_is_killed(bare, work):
    """So a patch is taken back that was being measured."""
    done = bare.run(sys.executable, script(bare, BEQUEATHS), cwd=work)
    assert (done.returncode, done.stderr, os.listdir(work)) == (-signal.SIGKILL, "", ["unproven"])


def test_with_no_barrier_tune_starts_only_if_told_to_and_reports_the_damage(bare, work, tune):
    for name in ("model", "notes"):
        (work / name).write_bytes(writers.PRECIOUS)
    script(bare, 'import os; open("notes", "w"); open("log", "w"); os.system("rm model; touch native")')
    under = without("unshare,landlock")
    refused = bare.run(*under, *GPUWHY, "tune", "--yes", "../train.py", cwd=work)
    assert (refused.returncode, "--unprotected" in refused.stderr) == (2, True)
    assert sorted(os.listdir(work)) == ["model", "notes"]
    tuned = tune(bare, "--unprotected", "../train.py", cwd=work, under=under)
    assert (tuned.metrics["barrier"], "NOT protected" in tuned.process.stderr) == ("none", True)
    assert "changed or removed model." in tuned.notes and "made native, left in place" in tuned.notes
    assert (sorted(os.listdir(work)), (work / "notes").read_bytes()) == (["native", "notes"], writers.PRECIOUS)


def test_a_network_that_cannot_be_held_is_said_to_be_open(bare):
    said = bare.run(*without("seccomp"), *GPUWHY, "tune", "true").stderr
    assert "goes to an overlay" in " ".join(said.split()) and "NOT held back" in " ".join(said.split()), said


def test_a_barrier_that_holds_nothing_fails_its_test(tmp_path):
    terms = base.Terms(str(tmp_path), [], [], [], network=False)
    with pytest.raises(OSError, match="changed a file through it"):
        choice.prove(base.Barrier, terms, str(tmp_path), "open")


def test_the_profile_for_macos_allows_new_files_only(tmp_path):
    """This reads the rules as the sandbox does, where the last one that matches holds. No Mac has run them."""
    (tmp_path / 'my "runs"').mkdir()
    for name in ("train.py", 'my "runs"/best.pt'):
        (tmp_path / name).touch()
    text = seatbelt.profile(base.Terms(str(tmp_path), [], ["/cache"], [], False), ["/record"], {5000})

    def allows(path):
        for rule in reversed([line for line in text.splitlines() if "file-write*" in line]):
            places = [(kind, json.loads(place)) for kind, place in re.findall(r'\((\w+) ("(?:\\.|[^"])*")\)', rule)]
            if any(path == place or (kind == "subpath" and base.is_within(path, place)) for kind, place in places):
                return rule.startswith("(allow")
        return False

    assert all(allows(str(tmp_path / name)) for name in ("new.pt", 'my "runs"/new.pt', "/record/x", "/cache/x"))
    assert not any(allows(str(tmp_path / name)) for name in ("", "train.py", 'my "runs"/best.pt', "/Users/me/x"))
    assert '(deny network-outbound (remote ip "localhost:5000"))' in text
