"""`gpuwhy.observe()`, `%%gpuwhy` and `import gpuwhy.auto`, in a real Jupyter kernel."""

import psutil
import pytest

from support.runs import line_of, script, show

pytestmark = pytest.mark.simulated

SLOW_DATA = """
    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 20

        def __getitem__(self, index):
            time.sleep(0.03)  # <script>alert($x$)</script>
            return torch.zeros(8)

    model = torch.nn.Linear(8, 2).cuda()
    loader = torch.utils.data.DataLoader(Slow())

    def epoch(batches):
        for x in batches:
            model(x.cuda()).sum().backward()
"""


def test_a_cell_gets_runs_report_with_lines_named_by_cell(kernel):
    made = kernel.run(SLOW_DATA)
    cell = kernel.run("%%gpuwhy\n\nepoch(loader)\nanswer = 42\nanswer")

    assert cell.result["text/plain"] == "42" and kernel.value("answer") == 42
    assert "[input-bound]" in cell.text and f"Cell In[{made.number}]:6" in cell.text and "\x1b" not in cell.text
    page = cell.shown[0]["text/html"]
    assert f"Cell In[{made.number}]:6" in page and "&lt;script&gt;" in page and "<script" not in page
    assert show(kernel.machine).first["location"]["file"] == f"Cell In[{made.number}]"
    assert kernel.run("%%gpuwhy\nanswer;").result is None


def test_a_cell_that_raises_is_reported_and_still_fails(kernel):
    kernel.run(SLOW_DATA)
    cell = kernel.run("%%gpuwhy\n\nepoch(loader)\nmodel(torch.zeros(8))", raises="RuntimeError")

    assert "[device-mismatch]" in cell.text and "[input-bound]" in cell.text
    assert f"Cell In[{cell.number}]:4" in cell.text and f"Cell In[{cell.number}], line 4" in cell.traceback
    assert "<gpuwhy" not in cell.traceback
    assert "[device-mismatch]" not in kernel.run("%%gpuwhy\nepoch([torch.zeros(8)])").text
    assert not kernel.run("%%gpuwhy\nfor", raises="SyntaxError").shown


def test_an_interrupted_block_is_reported(kernel):
    kernel.run(SLOW_DATA)
    code = """
        with gpuwhy.observe() as run:
            epoch(loader)
            print("ready", flush=True)
            while True:
                epoch(loader)
    """
    cell = kernel.run(code, raises="KeyboardInterrupt", interrupt_at="ready")

    assert "[input-bound]" in cell.text and "It was interrupted" in cell.text
    assert kernel.value("[finding.id for finding in run.report.findings]")[0] == "input-bound"


STATE = """
    import contextlib, multiprocessing.util, psutil, signal

    def open_files():
        "Without IPython's own: a thread of its history opens a journal for as long as the disk takes."
        for number in os.listdir("/proc/self/fd"):
            with contextlib.suppress(FileNotFoundError):
                target = os.readlink(f"/proc/self/fd/{number}")
                if not target.startswith(get_ipython().ipython_dir):
                    yield target.partition(":")[0]

    def state():
        data = torch.utils.data.dataloader
        owners = [torch, torch.cuda, torch.autograd, torch.Tensor, torch.nn.Module, torch.cuda.Stream, type(os.environ)]
        owners += [torch.optim.Optimizer, data.DataLoader, data._BaseDataLoaderIter, data._DatasetKind]
        return {
            "functions": [
                {name: id(one) for name, one in vars(owner).items() if callable(one) and not name.startswith("_gpuwhy")}
                for owner in owners  # a hook's own names stay, for a call that is under way
            ],
            "hooks": [id(sys.excepthook), id(signal.getsignal(2)), sys.gettrace(), sys.getprofile()],
            "finders": list(map(id, sys.meta_path)),
            "events": {name: len(hooks) for name, hooks in get_ipython().events.callbacks.items()},
            "finalizers": len(multiprocessing.util._finalizer_registry),
            "interval": round(sys.getswitchinterval(), 5),
            "variables": dict(os.environ),
            "threads": len(sys._current_frames()),
            "children": sorted(child.pid for child in psutil.Process().children()),
            "files": sorted(open_files()),
            "memory": torch.cuda.memory_allocated(),
        }
"""


def settled_state(kernel):
    """The kernel itself starts threads: for a first long answer, and for its history after a fork."""
    kernel.value("state()")
    kernel.run("pass")
    return kernel.value("state()")


def test_blocks_can_be_repeated_and_leave_nothing_behind(kernel):
    kernel.run(SLOW_DATA + STATE)
    kernel.run("early = torch.utils.data.DataLoader(Slow(), num_workers=1, persistent_workers=True); epoch(early)")
    before = settled_state(kernel)

    for _ in range(2):
        cell = kernel.run("with gpuwhy.observe(show=False) as run:\n    epoch(early)")
        report = kernel.value("run.report.to_dict()")
        assert (report["metrics"]["steps"], report["findings"][0]["id"], report["unknown"]) == (20, "input-bound", [])
        assert "num_workers=1" in " ".join(report["findings"][0]["evidence"])
        assert (cell.shown, cell.printed) == ([], "")
        assert kernel.value("state()") == before


def test_a_worker_that_outlives_its_block_is_watched_no_more(kernel):
    kernel.run(SLOW_DATA + "\n    late = torch.utils.data.DataLoader(Slow(), num_workers=1, persistent_workers=True)")
    assert "(worker)" in kernel.run("%%gpuwhy\nepoch(late); epoch(late)").text
    worker = psutil.Process(kernel.value("late._iterator._workers[0].pid"))
    kernel.run("unwatched = torch.utils.data.DataLoader(Slow(), num_workers=1, persistent_workers=True)")
    kernel.run("epoch(unwatched)")

    assert "[input-bound]" in kernel.run("%%gpuwhy\nepoch(late)").text
    assert worker.num_threads() == psutil.Process(kernel.value("unwatched._iterator._workers[0].pid")).num_threads()


def test_a_block_within_a_block_is_part_of_it(kernel):
    kernel.run(SLOW_DATA)
    cell = kernel.run("%%gpuwhy\nwith gpuwhy.observe() as inner:\n    epoch([torch.zeros(8)] * 3)")
    assert "3 steps" in cell.text and "watches already" in kernel.value("inner.report.verdict")
    early = kernel.run("with gpuwhy.observe(show=False) as run:\n    run.report", raises="GpuwhyError")
    assert "has ended" in early.traceback


def test_auto_reports_after_each_press_of_an_ides_run_button(kernel):
    text = "    import gpuwhy.auto\n    import os, time, torch\n" + SLOW_DATA + "    epoch(loader)\n"
    train = script(kernel.machine, text + "    int(os.environ.get('FAIL', 0))")
    kernel.run(STATE)

    first = kernel.run("%run train.py")
    before = settled_state(kernel)
    second = kernel.run("%env FAIL=yes\n%run train.py", raises="ValueError")
    kernel.run("del os.environ['FAIL']")

    assert f"train.py:{line_of(train, 'sleep')}" in first.text and "[job-crashed]" not in first.text
    assert "[input-bound]" in second.text and "[job-crashed]" in second.text
    assert {**kernel.value("state()"), "memory": 0} == {**before, "memory": 0}
