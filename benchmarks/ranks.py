"""How long `gpuwhy show` takes to merge many ranks, and whether that grows linearly.

Run it with the Python of the tests' CUDA environment: `python benchmarks/ranks.py [--seconds N] [--record DIR]`.
It records two ranks on simulated GPUs, one with a slow loader, and multiplies their files. It exits with 1 when a
target is missed.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.machines import Machine, SimulatedMachine
from support.ranks import DDP, free_port, multiply, rank_files
from support.runs import watch

WORLDS = (8, 256, 512, 1024)
TARGET = 5.0  # seconds, for the largest
MOST_GROWTH = 2.3  # of the CPU's time, for the last doubling of the ranks
STEP = 0.1  # seconds, of the planted job
LAYOUTS = {
    "a record for each node": {},
    "a record for each rank": {"per_node": 1},
    "one record for all": {"one_record": True},
}


def record_two_ranks(folder, seconds):
    launch = ["torchrun", "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    env = {"PLANTED_STEPS": str(int(seconds / STEP))}
    run = watch(SimulatedMachine(folder, "2xt4"), *launch, DDP, "loading", env=env, timeout=3 * seconds + 240)
    return Path(run.metrics["record"])


def merge_seconds(record, world, layout, rounds):
    """By the clock, and of the CPU."""
    with tempfile.TemporaryDirectory() as folder:
        machine, straggler, seconds = Machine(folder), world - 3, []
        multiply(record, Path(folder, "job"), world, straggler, **layout)
        for _ in range(rounds):
            began, used = time.perf_counter(), sum(os.times()[2:4])
            done = machine.gpuwhy("show", "job", "--format", "json")
            seconds.append((time.perf_counter() - began, sum(os.times()[2:4]) - used))
            report = json.loads(done.stdout)
            assert (report["metrics"]["ranks_seen"], report["findings"][0]["data"]["ranks"]) == (world, [straggler])
    return [statistics.median(column) for column in zip(*seconds, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600, help="the length of the run that is multiplied")
    parser.add_argument("--record", type=Path, help="multiply this record of two ranks, the second of them slow")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        record = options.record or record_two_ranks(folder, options.seconds)
        print(f"A rank's file holds {rank_files(record)[0].stat().st_size / 1e3:.0f} kB.")
        print(f"{'ranks':<24}" + "".join(f"{world:>9,}" for world in WORLDS))
        for name, layout in LAYOUTS.items():
            wall, cpu = zip(*(merge_seconds(record, world, layout, options.rounds) for world in WORLDS), strict=True)
            slope = (cpu[-1] - cpu[0]) / (WORLDS[-1] - WORLDS[0]) * 1000
            print(f"{name:<24}" + "".join(f"{value:7.2f} s" for value in wall))
            print(f"{'  of the CPU':<24}" + "".join(f"{value:7.2f} s" for value in cpu) + f"   {slope:.2f} ms a rank")
            missed |= wall[-1] > TARGET or cpu[-1] > MOST_GROWTH * cpu[-2]
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
