"""Every command and the Python API, installed in an old or a new environment. scripts/test-versions runs these."""

import json
import os
import shutil

import pytest

from gpuwhy import cli, render
from gpuwhy.probe import private
from support.catalogue import JOBS
from support.runs import FORMAT_1, Run, line_of, place, same_both_ways, script, show, watch

pytestmark = pytest.mark.skipif("GPUWHY_TEST_PYTHON" not in os.environ, reason="run by scripts/test-versions")

JOB = JOBS / "portable.py"
SLEEP = ("portable.py", line_of(JOB, "time.sleep"))
OUT_OF_MEMORY = (
    "RuntimeError: CUDA out of memory. Tried to allocate 900.00 GiB (GPU 0; 14.75 GiB total capacity; "
    "1.00 GiB already allocated; 12.90 GiB free; 1.10 GiB reserved in total by PyTorch)"
)
# The release that brought each interface that torch 1.10 has not.
SINCE = {
    "_C._cuda_attach_out_of_memory_observer": (1, 13),
    "_dynamo.eval_frame.skip_code": (2, 0),
    "cuda.memory._record_memory_history_impl": (2, 1),
    "cuda.memory._snapshot": (1, 13),
}


def report(machine, *arguments, **options):
    process = machine.gpuwhy(*arguments, "--format", "json", **options)
    assert process.stdout and "Traceback" not in process.stderr, process.stderr
    return Run(process, json.loads(process.stdout))


def test_gpuwhy_is_installed_there_and_every_module_imports(machine):
    everything = """
        import importlib, pkgutil, sys, gpuwhy
        assert gpuwhy.__file__.startswith(sys.prefix), gpuwhy.__file__
        for module in pkgutil.walk_packages(gpuwhy.__path__, "gpuwhy."):
            if not module.name.endswith((".auto", ".__main__", ".barrier.windows")) and ".scripts." not in module.name:
                importlib.import_module(module.name)
    """
    done = machine.run("python", script(machine, everything))
    assert (done.returncode, done.stderr) == (0, "")


def test_every_command_has_help(machine):
    for command in cli.COMMANDS:
        assert f"gpuwhy {command}" in machine.gpuwhy(command, "--help").stdout


def test_this_torch_has_the_private_interfaces_that_it_should(machine, lane):
    finding = """
        import contextlib, torch
        from gpuwhy.probe import private
        with contextlib.suppress(ImportError):
            import torch._dynamo
        private.iterator_fields(iter(torch.utils.data.DataLoader([0])))
        for path in private.COSTS:
            with contextlib.suppress(private.MissingInterface):
                private.find(torch, path)
                print(path)
    """
    found = machine.run("python", script(machine, finding), check=True).stdout.split()
    assert found == [path for path in private.COSTS if lane.release >= SINCE.get(path, ())]


def test_check(machine, lane):
    run = report(machine, "check")
    assert run.ids == (["no-cuda-gpu"] if lane.device == "cpu" else [])
    assert lane.torch in run.process.stdout


@pytest.mark.parametrize("start", [None, "default", "spawn"])
def test_run_finds_the_slow_line_and_changes_nothing(machine, lane, start):
    workers = {None: (), "default": ("--workers", 1), "spawn": ("--workers", 1, "--start", "spawn")}[start]
    run = same_both_ways(machine, "python", JOB, lane.device, *workers)
    assert [run.metrics[name] for name in ("steps", "device", "torch")] == [30, lane.device, lane.torch]
    assert place(run.report["lines"][0]) == SLEEP
    assert run.ids[0] == ("no-cuda-gpu" if lane.device == "cpu" else "input-bound")
    assert len(list(machine.home.rglob("process-*"))) == 1


def test_run_on_a_crash(machine, lane):
    run = same_both_ways(machine, "python", JOB, lane.device, "--width", 9, code=1)
    assert place(run.finding("job-crashed")) == ("portable.py", line_of(JOB, "loss = "))


def test_run_stops_after_its_steps(machine, lane):
    run = watch(machine, JOB, lane.device, "--workers", 2, "--batches", 10**5, options=("--steps", "15"))
    assert (run.process.stdout, run.process.stderr, run.metrics["steps"]) == ("", "", 15)


@pytest.mark.parametrize("value", [True, False])
def test_run_sets_tf32_by_the_switches_that_this_torch_has(machine, value):
    asking = script(machine, "import torch\nprint(torch.backends.cuda.matmul.allow_tf32)")
    run = watch(machine, "python", asking, options=("--set", f"tf32={value}"))
    assert run.process.stdout == f"{value}\n", run


def test_run_counts_very_short_steps(machine, lane):
    brisk = f"""
        import torch
        model = torch.nn.Linear(2, 2).to("{lane.device}")
        for x in torch.utils.data.DataLoader(torch.zeros(3000, 2)):
            model(x.to("{lane.device}")).sum().backward()
    """
    assert same_both_ways(machine, "python", script(machine, brisk)).metrics["steps"] == 3000


def test_run_leaves_compiled_and_traced_code_alone(machine, lane):
    compiling = """
        import torch
        graphs, net = [], torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())

        def backend(graph, inputs):
            graphs.append(len(graph.graph.nodes))
            return graph.forward

        whole = lambda x: net(x).sum()
        if hasattr(torch, "compile"):
            whole = torch.compile(whole, fullgraph=True, backend=backend)
        for x in torch.utils.data.DataLoader(torch.zeros(60, 8), batch_size=4):
            whole(x).backward()
        print(graphs, hasattr(torch.jit, "trace") and torch.jit.trace(net[0], x).code)
    """
    assert same_both_ways(machine, "python", script(machine, compiling)).metrics["steps"] >= 15


def test_run_follows_ranks(machine):
    ranks = """
        import torch
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        for _ in range(30):
            model(torch.zeros(4, 2)).sum().backward()
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    """
    launcher = ("python", "-m", "torch.distributed.run", "--standalone", "--nproc_per_node", 2)
    run = watch(machine, *launcher, script(machine, ranks))
    assert (run.metrics["steps"], len(run.report["ranks"]), run.report["unknown"]) == (30, 2, [])


def test_show_in_every_format(machine):
    assert show(machine, FORMAT_1).ids == ["input-bound"]
    for name in render.FORMATS:
        done = machine.gpuwhy("show", FORMAT_1, "--format", name)
        assert (done.returncode, done.stderr, "input-bound" in done.stdout) == (0, "", True)


def test_explain(machine):
    assert report(machine, "explain", "-", input=OUT_OF_MEMORY).ids == ["oom-huge-allocation"]


def test_gpus(machine, lane):
    cards = report(machine, "gpus").report.get("gpus", [])
    assert [card["name"] for card in cards] == ([] if lane.device == "cpu" else ["Tesla T4"])


def test_rules(machine):
    assert "The GPU waits for data" in machine.gpuwhy("rules", "input-bound", check=True).stdout


def test_demo(machine, lane):
    done = machine.gpuwhy("demo", "-o", "demo.json", "--format", "json")
    run = Run(done, json.loads((machine.folder / "demo.json").read_text()))
    assert (done.returncode, run.metrics["torch"]) == (0, lane.torch)
    assert "loading" in {line["kind"] for line in run.report["lines"]}  # on a busy CPU the model may come first


def test_the_python_api(machine, lane):
    shutil.copy(JOB, machine.folder)
    calls = f"""
        import json, gpuwhy, portable
        with gpuwhy.observe(show=False) as run:
            portable.train("{lane.device}")
        reports = run.report, gpuwhy.check(), gpuwhy.explain({OUT_OF_MEMORY!r}), gpuwhy.memory(), gpuwhy.free_memory()
        print(json.dumps([report.to_dict() for report in reports]))
    """
    done = machine.run("python", script(machine, calls))
    assert done.returncode == 0, done.stderr
    observed, checked, explained, *_ = (Run(done, one) for one in json.loads(done.stdout.splitlines()[-1]))
    assert (observed.metrics["steps"], place(observed.report["lines"][0])) == (30, SLEEP)
    assert (checked.ids, explained.ids) == (["no-cuda-gpu"] * (lane.device == "cpu"), ["oom-huge-allocation"])


def test_auto(machine, lane):
    shutil.copy(JOB, machine.folder)
    done = machine.run("python", script(machine, f"import gpuwhy.auto, portable\nportable.train('{lane.device}')"))
    assert (done.returncode, f"portable.py:{SLEEP[1]}" in done.stderr) == (0, True), done.stderr


def test_compare(machine, lane):
    watch(machine, JOB, lane.device, "--batches", 15)
    watch(machine, JOB, lane.device, "--batches", 15, "--workers", 1)
    assert "num_workers" in json.dumps(report(machine, "compare").report["differences"])
    assert len(report(machine, "show", "--list").metrics["runs"]) == 2


def test_tune_patches_the_loader_and_undo_restores_it(machine, lane):
    train = script(
        machine,
        f"""
        import torch
        from portable import Slow

        if __name__ == "__main__":
            model = torch.nn.Linear(8, 1).to("{lane.device}")
            for x in torch.utils.data.DataLoader(Slow(8000), batch_size=8):
                model(x.to("{lane.device}")).sum().backward()
        """,
    )
    shutil.copy(JOB, machine.folder)
    before = train.read_text()
    done = machine.gpuwhy("tune", "--yes", "--apply", "--format", "json", train, timeout=900)
    tuned = Run(done, json.loads(done.stdout))
    assert tuned.report["trials"][-1]["stage"] == "patched", tuned
    assert ("num_workers=" in train.read_text()) == tuned.metrics["applied"]  # on a busy machine it is taken back
    machine.gpuwhy("fix", "--undo", "--yes", check=True)
    assert train.read_text() == before


def test_watch(machine, lane):
    seen = report(machine, "watch", "--seconds", 1)
    assert [card["name"] for card in seen.report["gpus"]] == ([] if lane.device == "cpu" else ["Tesla T4"])


def test_fix_has_nothing_to_change(machine):
    done = machine.gpuwhy("fix", "--dry-run")
    assert (done.stderr, "nothing" in done.stdout.lower()) == ("", True), done.stdout
