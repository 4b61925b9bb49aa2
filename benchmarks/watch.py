"""What the live view costs: its CPU time against nvitop's at the same refresh rate, and its memory over time.

Run it with the Python of the tests' CUDA environment: `python benchmarks/watch.py --nvitop PATH [--seconds N]`.
Both views run side by side, on the same simulated GPUs and jobs. It exits with 1 when a target is missed.
"""

import argparse
import contextlib
import shutil
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.machines import GPUWHY, SimulatedMachine
from support.tenants import working
from support.terminal import Terminal

SETTLED = 25  # seconds, by which the window of readings is full
FAST = 0.1  # the interval at which memory is measured, so that a leak shows sooner
MOST_GROWTH = 1.02


def cpu_seconds(terminal):
    """With the children that it has waited for."""
    return sum(psutil.Process(terminal.process.pid).cpu_times()[:4])


def ram(terminal):
    return psutil.Process(terminal.process.pid).memory_info().rss


def pass_time(terminals, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.05)
        for terminal in terminals:
            terminal.discard()
            if terminal.process.poll() is not None:
                sys.exit(f"{terminal.process.args} ended early")


def measure(machine, commands, seconds):
    """For each command, its CPU seconds and its RAM: once it has settled, and at the end."""
    with contextlib.ExitStack() as stack:
        views = {name: stack.enter_context(Terminal(machine, *words, rows=60)) for name, words in commands.items()}
        readings = []
        for stretch in (SETTLED, seconds):
            pass_time(views.values(), stretch)
            readings.append({name: (cpu_seconds(view), ram(view)) for name, view in views.items()})
    return readings


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nvitop", default=shutil.which("nvitop"), required=not shutil.which("nvitop"))
    parser.add_argument("--cards", type=int, default=8, help="each with one job")
    parser.add_argument("--interval", type=float, default=1.0)
    parser.add_argument("--seconds", type=float, default=120)
    options = parser.parse_args()
    commands = {
        "nvitop": [options.nvitop, "--monitor", "--interval", options.interval],
        "watch": [*GPUWHY, "watch", "--interval", options.interval],
        "fast": [*GPUWHY, "watch", "--interval", FAST],
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as jobs:
        machine = SimulatedMachine(folder, f"{options.cards}xa100")
        machine.env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        for index in range(options.cards):
            jobs.enter_context(working(machine, 0.2, rest=0.6 * (index % 2), index=index))
        early, late = measure(machine, commands, options.seconds)
    steady = {name: (late[name][0] - early[name][0]) / options.seconds for name in commands}
    for name in ("nvitop", "watch"):
        print(f"{name:<7} {steady[name]:6.2%} of a core, {late[name][0]:.2f} s in all, {late[name][1] / 1e6:.1f} MB")
    ratios = steady["watch"] / steady["nvitop"], late["watch"][0] / late["nvitop"][0]
    print(f"CPU against nvitop: {ratios[0]:.2f}x when settled, {ratios[1]:.2f}x with start-up; target 1")
    growth = late["fast"][1] / early["fast"][1]
    print(f"RAM at --interval {FAST}: {early['fast'][1] / 1e6:.1f} MB, then {growth:.3f}x; target {MOST_GROWTH}")
    return int(max(ratios) > 1 or growth > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
