"""A batch size that is printed is the job's own, and fits."""

import io
from dataclasses import replace

import pytest

from gpuwhy.analyse import subjects
from gpuwhy.facts.job import Cost, Loader
from gpuwhy.facts.memory import Input
from gpuwhy.location import Location
from gpuwhy.render import text
from gpuwhy.reports.run.report import report_on
from gpuwhy.rules.host import launch_bound
from support.runs import FORMAT_1, script, watch

SEQUENCES = """
    import sys, time, torch

    class Tagger(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.rnn = torch.nn.Embedding(9, 32), torch.nn.LSTM(32, 32)
            self.out = torch.nn.Linear(32, 20_000)

        def forward(self, x):
            return self.out(self.rnn(self.embed(x))[0]).log_softmax(-1)

    model, batch = Tagger().cuda(), int(sys.argv[1])
    for length in map(int, sys.argv[2:]):
        model(torch.zeros(length, batch, dtype=torch.long, device="cuda")).mean().backward()
    time.sleep(0.2)  # torch can abort if Python ends while autograd's thread is still tidying up
    """

RETRYING = """
    import torch

    class Net(torch.nn.Sequential):
        def forward(self, batch):
            return super().forward(batch["images"]).mean()

    model, size = Net(*[torch.nn.Conv2d(64, 64, 1) for _ in range(8)]).cuda(), 32
    while size >= {least}:
        try:
            boxes, images = torch.zeros(5 * size, 4, device="cuda"), torch.zeros(size, 64, 512, 512, device="cuda")
            model(dict(boxes=boxes, images=images)).backward()
            print(size)
            break
        except torch.OutOfMemoryError:
            size //= 2
    raise KeyError("unrelated")
    """


@pytest.fixture
def small(simulate):
    return simulate("gtx1650", "--copy-limit-mib", "1")


@pytest.mark.simulated
def test_a_time_axis_is_not_taken_for_the_batch(small):
    metrics = watch(small, "python", script(small, SEQUENCES), 4, *[35] * 12).metrics
    assert (metrics["batch_size"], metrics["max_batch_size"], metrics["samples_per_s"]) == (None, None, None)


@pytest.mark.simulated
def test_the_largest_batch_fits_the_longest_input_once_all_were_seen(small):
    train, lengths = script(small, SEQUENCES), [10, 12, 11, 14, 200, 13, 10, 12, 11, 10, 150, 12]
    metrics = watch(small, "python", train, 4, *lengths).metrics
    assert (metrics["batch_size"], metrics["input_shape"]) == (4, [200, 4])
    printed = metrics["max_batch_size"]
    assert (printed > 30, small.run("python", train, printed, *lengths).returncode) == (True, 0), printed
    assert watch(small, "python", train, 4, *lengths, options=["--steps", 4]).metrics["max_batch_size"] is None


@pytest.mark.simulated
def test_running_out_is_not_blamed_for_a_crash_after_the_job_got_over_it(small):
    run = watch(small, "python", script(small, RETRYING.format(least=1)), code=1)
    earlier = run.finding("oom-workload-too-large")
    assert (run.ids, earlier["severity"]) == (["job-crashed"], "info"), run
    assert earlier["data"]["batch_size"] == int(run.process.stdout)


@pytest.mark.simulated
def test_no_size_that_failed_is_advised(small):
    run = watch(small, "python", script(small, RETRYING.format(least=8)), code=1)
    assert (run.first["id"], run.process.stdout) == ("oom-workload-too-large", ""), run
    assert run.first["data"]["batch_size"] < 8


def advice_on_launching(**changes):
    facts = subjects([FORMAT_1])[0].facts
    pace = replace(facts.job.timing, step=0.03, busy=0.02, queued=0.0, samples=107)
    costs = (Cost("launching", Location("train.py", 8), 0.03, 0.03, inside="torch.nn.Linear"),)
    job = replace(facts.job, timing=pace, costs=costs, calls=(), trains=True, **changes)
    return launch_bound.check(replace(facts, job=job)).fix.text


def test_the_present_batch_is_that_of_training():
    training = Loader(None, None, None, "Rows", 0, trains=True, batch_size=64, batches=0.4)
    validation = replace(training, trains=False, batch_size=1000, batches=0.6)
    assert "now 64)" in advice_on_launching(loaders=(validation, training))


def test_inputs_that_need_padding_are_not_batched_as_far_as_memory_allows():
    memory = replace(subjects([FORMAT_1])[0].job.memory, input=Input(1, (1, 500), "int64", uneven=True))
    advice = advice_on_launching(memory=memory)
    assert "like length" in advice and "as far as memory allows" not in advice


@pytest.mark.parametrize(("now", "largest", "shown"), [(16, 900, True), (16, 26_963, False), (8192, 26_963, True)])
def test_a_batch_that_nobody_could_use_is_not_in_the_text(now, largest, shown):
    report, page = report_on(FORMAT_1), io.StringIO()
    text.write(replace(report, metrics={**report.metrics, "batch_size": now, "max_batch_size": largest}), page, True)
    assert ("A batch of up to" in page.getvalue()) == shown
