"""What the planted jobs share. A job is a function; `python FILE NAME [repaired]` runs it.

`@job(cause)` names the finding that must come first (None for a healthy job), and `# blame` marks its line.
With `repaired` the cause costs nothing, which is what a predicted gain is compared with.
"""

import functools
import json
import os
import subprocess
import sys
import time

import torch

REPAIRED = sys.argv[2:3] == ["repaired"]
LENGTH = float(os.environ.get("PLANTED_LENGTH", 1))  # the benchmark runs each job for longer
SCALE = int(os.environ.get("PLANTED_SCALE", 1))  # a larger GPU than a T4 needs larger batches to be kept busy
WARM_UP = 5

_ticks = []
_truths = []
_turns = None
if "PLANTED_TURNS" in os.environ:
    from turns import Turns

    _turns = Turns(*os.environ["PLANTED_TURNS"].split(":"))


def job(cause, **conditions):
    return lambda function: function


def planted(amount):
    return 0 if REPAIRED else amount


def count(steps):
    return int(steps * LENGTH)


def scaled(batch):
    return batch * SCALE


@functools.cache
def _cycles_per_ms():
    return max(_timed_spin() for _ in range(3))


def _timed_spin():
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    torch.cuda._sleep(2_000_000)
    events[0].record()
    torch.cuda._sleep(5_000_000)
    events[1].record()
    torch.cuda.synchronize()
    return 5_000_000 / events[0].elapsed_time(events[1])


class Net(torch.nn.Module):
    """A tiny model that keeps the GPU busy for a known time."""

    def __init__(self, ms):
        super().__init__()
        self.layer = torch.nn.Linear(8, 2)
        self.cycles = int(ms * _cycles_per_ms()) if ms else 0

    def forward(self, x):
        if self.cycles and x.is_cuda:
            torch.cuda._sleep(self.cycles)
        return self.layer(x)


def on_gpu(ms):
    return Net(ms).cuda(), torch.zeros(4, 8, device="cuda")


def learn(model, x):
    loss = model(x).sum()
    loss.backward()
    tick()
    return loss


def tick():
    """Call once a step."""
    if _turns:
        _turns.tick()
        return
    if len(_ticks) == WARM_UP:
        _read_truth()
    _ticks.append(time.perf_counter())


def _read_truth():
    if "PLANTED_TRUTH" in os.environ:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        command = json.loads(os.environ["PLANTED_TRUTH"])
        began = time.perf_counter()
        _truths.append(
            (began, json.loads(subprocess.check_output(command))["gpus"][0]["busy_seconds"] if command else 0)
        )


def main(namespace):
    namespace[sys.argv[1]]()
    finish()


def finish():
    """Write the job's own account of its steps, for the benchmark."""
    if "PLANTED_ACCOUNT" not in os.environ or len(_ticks) <= WARM_UP + 1:
        return
    _read_truth()
    steps = len(_ticks) - WARM_UP - 1
    end = _truths[-1][0] if _truths else _ticks[-1]
    account = {
        "step": (end - _ticks[WARM_UP]) / steps,
        "gpu": (_truths[1][1] - _truths[0][1]) / steps if _truths else None,
    }
    with open(os.environ["PLANTED_ACCOUNT"], "w") as file:
        json.dump(account, file)
