from __future__ import annotations

import argparse
import os
import sys

from gpuwhy.cli import output
from gpuwhy.errors import GpuwhyError

SUMMARY = "diagnose a small bundled job that has a slow loader"
EXAMPLES = ("gpuwhy demo",)

_NO_TORCH = (
    "the demo needs PyTorch, and neither gpuwhy's Python nor `python` has it. Activate the environment that you "
    "train in. "
    'With no PyTorch anywhere, install gpuwhy again with its demo extra: pip install ".[demo]"'
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    output.add_arguments(parser)
    parser.set_defaults(record=None, steps=None)


def main(options: argparse.Namespace) -> int:
    import gpuwhy
    from gpuwhy.cli import run
    from gpuwhy.collect.pythons import python_on_path
    from gpuwhy.runner.command import own_python_has_torch

    usual = python_on_path(os.environ)
    python = sys.executable if own_python_has_torch() else usual if usual and _has_torch(usual) else None
    if python is None:
        raise GpuwhyError(_NO_TORCH)
    same = usual is not None and os.path.dirname(usual) == os.path.dirname(python)
    whose = (
        f"the PyTorch in {python}"
        if same
        else f"the PyTorch installed with gpuwhy ({python}), not that of your `python`"
    )
    note = (
        f"This was gpuwhy's own demo job, run with {whose}. It is no verdict on your set-up or your code: for those, "
        "activate the environment that you train in, and use `gpuwhy check` and `gpuwhy run train.py`."
    )
    output.say("running a small demo job, whose loader is slow on purpose.")
    script = os.path.join(os.path.dirname(gpuwhy.__file__), "demo", "train.py")
    return run.run([python, script], options, (note,))


def _has_torch(python: str) -> bool:
    import subprocess

    question = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)"
    try:
        return subprocess.run([python, "-c", question], capture_output=True, timeout=30).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
