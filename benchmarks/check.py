"""How long `gpuwhy check` takes, against a bare script that imports torch and launches one kernel.

Run it with the Python of the tests' CUDA environment: `python benchmarks/check.py [--rounds N] [--real-gpu]`.
It exits with 1 when a target is missed. Where cuda-doctor is on PATH it is timed too, and both tools are asked about
the simulated machines of the tests.
"""

import argparse
import collections
import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.faults import BROKEN, HEALTHY
from support.machines import GPUWHY, Machine, SimulatedMachine

BARE = "bare script"
COMMANDS = {
    BARE: [sys.executable, "-c", "import torch; torch.ones(8, device='cuda').add_(1).cpu()"],
    "check": [*GPUWHY, "check"],
    "check --quick": [*GPUWHY, "check", "--quick"],
}
PEER = ["cuda-doctor", "diagnose", "--format", "json"]
TARGETS = {"check": 1.2, "check --quick": 0.2}


def timed(machine, command):
    start = time.perf_counter()
    result = machine.run(*command)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stdout}{result.stderr}")
    return time.perf_counter() - start


def measure(machine, rounds):
    """The commands take turns, so that a slow spell hits them alike. The first round only fills the caches."""
    machine.env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    machine.env["PYTHONPYCACHEPREFIX"] = str(machine.folder / "bytecode")
    return [{name: timed(machine, command) for name, command in COMMANDS.items()} for _ in range(rounds + 1)][1:]


def verdicts(folder):
    """Only whether each tool sees that something is wrong, since the peer names its causes in other terms."""
    tools = {
        "check": ([*GPUWHY, "check", "--format", "json"], lambda report: report["status"]),
        PEER[0]: (PEER, lambda report: report["summary"]["status"].lower()),
    }
    for kind, machines in (("broken", BROKEN), ("healthy", HEALTHY)):
        said = {tool: collections.Counter() for tool in tools}
        for number, (options, variables, *_) in enumerate(machines.values()):
            machine = SimulatedMachine(Path(folder, f"{kind}{number}"), *options.split())
            for tool, (command, status) in tools.items():
                said[tool][status(json.loads(machine.run(*command, env=variables).stdout))] += 1
        for tool, counts in said.items():
            print(f"{tool:<14} calls {len(machines)} {kind} machines: {dict(counts)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--real-gpu", action="store_true", help="use this machine's own GPU, not a simulated T4")
    options = parser.parse_args()
    if shutil.which(PEER[0]):
        COMMANDS[PEER[0]] = PEER
    with tempfile.TemporaryDirectory() as folder:
        rounds = measure(Machine(folder) if options.real_gpu else SimulatedMachine(folder), options.rounds)
        if PEER[0] in COMMANDS and not options.real_gpu:
            verdicts(folder)
    print(f"{BARE:<14} {statistics.median(row[BARE] for row in rounds):5.2f} s")
    missed = False
    for name in list(COMMANDS)[1:]:
        target = TARGETS.get(name)
        ratios = [row[name] / row[BARE] for row in rounds]
        ratio, seconds = statistics.median(ratios), statistics.median(row[name] for row in rounds)
        print(f"{name:<14} {seconds:5.2f} s  {ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f}), target {target}")
        missed |= bool(target and ratio > target)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
