"""Jobs that are judged by their time and not by steps, and what start-up went to."""

from pathlib import Path

import pytest

from gpuwhy.analyse import subjects
from support.runs import line_of, place, script, watch
from support.truth import SimulatedKernels, kernel_seconds

SERVER = """
    import http.server, sys, threading, time, subprocess, torch
    from planted import on_gpu
    model, x = on_gpu(3)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            sum(number * number for number in range(WORK))  # blame
            with torch.no_grad():
                model(x).sum().item()
            self.send_response(204), self.end_headers()

        def log_message(self, *_):
            pass

    server = http.server.KIND(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    subprocess.run([sys.executable, "-I", "-c", '''
    import concurrent.futures, http.client, time
    def ask(_):
        for _ in range(REQUESTS):
            connection = http.client.HTTPConnection("127.0.0.1", %d)
            connection.request("GET", "/"), connection.getresponse(), time.sleep(PAUSE)
    list(concurrent.futures.ThreadPoolExecutor(CLIENTS).map(ask, range(CLIENTS)))
    ''' % server.server_port], check=True)
"""


def served(machine, **values):
    text = SERVER
    for name, value in values.items():
        text = text.replace(name, str(value))
    return script(machine, text)


@pytest.mark.timed
@pytest.mark.simulated
def test_a_threaded_server_under_load_gets_its_utilization_and_its_slow_line(gpu):
    job = served(gpu, KIND="ThreadingHTTPServer", WORK=600_000, CLIENTS=4, REQUESTS=30, PAUSE=0)
    with SimulatedKernels(gpu) as kernels:
        run = watch(gpu, "python", job)

    [subject] = subjects([Path(run.metrics["record"])])
    start, seconds = subject.run.started + subject.job.startup, subject.job.period.seconds
    true = kernel_seconds(kernels.curve(), [(start, start + seconds)]) / seconds
    assert run.metrics["gpu_busy"] == pytest.approx(true, abs=0.06), run
    assert (run.ids, place(run.first)) == (["host-bound"], ("train.py", line_of(job, "# blame"))), run
    assert run.report["lines"][0]["share"] > 0.5, run
    assert run.metrics["steps"] == pytest.approx(120, abs=4)
    assert (run.metrics["step_ms"], run.metrics["max_batch_size"], run.report["unknown"]) == (None, None, [])


@pytest.mark.timed
@pytest.mark.parametrize("kind", ["HTTPServer", "ThreadingHTTPServer"])
def test_a_server_that_mostly_waits_for_requests_gets_no_advice(gpu, kind):
    job = served(gpu, KIND=kind, WORK=50_000, CLIENTS=1, REQUESTS=22, PAUSE=0.15)
    job.write_text(f"{job.read_text()}\nimport os; time.sleep(2.5); os.kill(os.getppid(), 15); time.sleep(60)")
    run = watch(gpu, "python", job, options=("--hang-after", "1"), code=-15)
    assert (run.report["status"], run.ids, run.report["lines"]) == ("healthy", [], []), run
    assert run.metrics["waiting_for_requests"] > 0.7
    assert "time to spare" in run.report["verdict"]


@pytest.mark.timed
@pytest.mark.parametrize(("work", "ids"), [(1_000_000, ["host-bound"]), (0, [])])
def test_a_job_with_no_model_and_no_backward_pass_is_judged_too(gpu, work, ids):
    plain = f"""
        import time, torch
        from planted import Net
        cycles, x, end = Net(10).cycles, torch.zeros(8, device="cuda"), time.time() + 4
        while time.time() < end:
            sum(number * number for number in range({work}))  # blame
            torch.cuda._sleep(cycles)
            (x + 1).sum().item()
    """
    job = script(gpu, plain)
    run = watch(gpu, "python", job)
    assert (run.ids, run.metrics["steps"], run.metrics["device"]) == (ids, 0, "cuda:0"), run
    if work:
        assert (place(run.first), run.metrics["gpu_busy"] < 0.35) == (("train.py", line_of(job, "# blame")), True), run
    else:
        assert (run.report["status"], run.metrics["gpu_busy"] > 0.75) == ("healthy", True), run


def test_every_second_of_start_up_belongs_to_something(bare):
    packages = bare.folder / "site-packages"
    packages.mkdir()
    (packages / "heavy.py").write_text("import time\ntime.sleep(1.5)\n")
    starting = """
        import http.server, multiprocessing, sys, time, urllib.request
        time.sleep(1.5)
        import torch
        sys.path.append("site-packages")
        import heavy

        class Slow(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                time.sleep(1.5), self.send_response(204), self.end_headers()

        class PhotoDataset:
            def __init__(self):
                time.sleep(1.5)

        def from_pretrained():
            time.sleep(1.5)
            return torch.nn.Linear(8, 8)

        server = http.server.HTTPServer(("127.0.0.1", 0), Slow)
        multiprocessing.get_context("fork").Process(target=server.handle_request).start()  # sampling goes on after it
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{server.server_port}")
        photos = PhotoDataset()
        model = from_pretrained()
        for _ in range(30):
            model(torch.zeros(8)).sum().backward(), time.sleep(0.01)
    """
    run = watch(bare, "python", script(bare, starting))

    parts = run.metrics["startup_parts_s"]
    assert sum(parts.values()) == pytest.approx(run.metrics["startup_s"], rel=0.02), run
    assert [parts[kind] for kind in ("network", "data", "model")] == pytest.approx([1.5] * 3, abs=0.5), run
    assert (parts["before_torch"] > 1.5, parts["imports"] > 1.5) == (True, True), run
