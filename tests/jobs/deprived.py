"""Trains once for each `PATH:missing` or `PATH:raises`, with that part of torch broken for the probe alone.

Each case runs in a fork, since importing torch takes longer than the training. It leaves its output and its report in
files named after it. The case `unwatched` has no probe, and `whole` has nothing broken.
"""

import functools
import json
import os
import sys
import time

import torch
import torch._dynamo

import gpuwhy
import gpuwhy.probe.session
import gpuwhy.runner.finalize
from gpuwhy.probe import private

PROBE = os.path.dirname(private.__file__)


def changed(*args, **kwargs):
    raise TypeError("this is not how it is called now")


def deprive(path, how):
    *owners, name = path.split(".")
    if owners == ["iterator"]:
        private.vars = lambda iterator: {key: value for key, value in vars(iterator).items() if key != name}
    elif isinstance(found(owners), type):  # a class's own kind cannot be changed, so the probe is given an empty class
        substitute(found(owners[:-1]), owners[-1], type(owners[-1], (), {}))
    else:
        substitute(found(owners), name, changed if how == "raises" else None)


def found(names):
    return functools.reduce(getattr, names, torch)


def substitute(module, name, value):
    class Deprived(type(module)):
        def __getattribute__(self, wanted):
            if wanted != name or not sys._getframe(1).f_code.co_filename.startswith(PROBE):
                return super().__getattribute__(wanted)
            if value is None:
                raise AttributeError(wanted)
            return value

        def __getattr__(self, wanted):
            if wanted == name:
                raise AttributeError(wanted)
            return getattr(super(), "__getattr__", super().__getattribute__)(wanted)

    module.__class__ = Deprived


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.rand(8)


def train():
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 2).cuda()
    for x in torch.utils.data.DataLoader(Slow(), num_workers=1, multiprocessing_context="fork"):
        model(x.cuda()).sum().backward()
        print(x.sum().item())


def run(case):
    sys.stdout = sys.stderr = open(f"{case}.output", "w", buffering=1)  # noqa: SIM115
    os.dup2(sys.stdout.fileno(), 2)
    if case == "unwatched":
        train()
        return
    if case != "whole":
        deprive(*case.split(":"))
    with gpuwhy.observe(show=False) as observed:
        train()
    with open(f"{case}.json", "w") as file:
        json.dump(observed.report.to_dict(), file)


for case in sys.argv[1:]:
    if not os.fork():
        run(case)
        os._exit(0)
    print(case, os.wait()[1], flush=True)
