"""Whether memory and the record stay flat in a long run, and the report stays quick.

Run it with the Python of the tests' CUDA environment: `python benchmarks/stress.py steps|epochs [AMOUNT] [--real-gpu]`.
`steps` makes a million of the cheapest steps. `epochs` trains and validates for 1800 seconds. The same job runs
unwatched alongside, to show what is its own. It exits with 1 when a target is missed.
"""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.catalogue import JOBS
from support.machines import GPUWHY, Machine, SimulatedMachine

AMOUNTS = {"steps": 1_000_000, "epochs": 1800}
MIB = 1 << 20
MOST_GROWTH = 4 * MIB  # of each process, in the second half of the run
LARGEST_RECORD = 2 * MIB
SLOWEST_REPORT = 2.0  # seconds of CPU


class Reading(NamedTuple):
    time: float
    unwatched: int
    watched: int
    gpuwhy: int
    descriptors: int
    record: int


def read(unwatched, gpuwhy, records):
    job = next(child for child in gpuwhy.children() if "gpuwhy" not in child.cmdline())
    resident = [process.memory_info().rss for process in (unwatched, job, gpuwhy)]
    size = sum(file.stat().st_size for file in records.glob("*/*"))
    return Reading(time.time(), *resident, job.num_fds() + gpuwhy.num_fds(), size)


def follow(machines, job, interval):
    """The readings from the first step to the last."""
    records = machines[1].folder / "records"
    unwatched = machines[0].start(*job)
    watched = machines[1].start(*GPUWHY, "run", "--record", records, "-o", "report.txt", "--", *job)
    readings, resting = [], None
    while watched.poll() is None:
        with contextlib.suppress(psutil.Error, StopIteration, OSError):
            twin = psutil.Process(unwatched.pid if unwatched.poll() is None else watched.pid)
            reading = read(twin, psutil.Process(watched.pid), records)
            resting = reading.unwatched if twin.pid == unwatched.pid else resting
            readings.append(reading._replace(unwatched=resting))
        time.sleep(interval)
    if unwatched.wait() or watched.returncode:
        sys.exit("the job failed")
    events = [json.loads(line) for file in records.glob("*/process-*") for line in file.read_text().splitlines()]
    stretches = [event for event in events if event["event"] == "stretch"]
    return [reading for reading in readings if stretches[1]["start"] < reading.time < stretches[-1]["start"]]


def timed_report(machine):
    before = sum(psutil.Process().cpu_times()[2:4])
    report = json.loads(machine.gpuwhy("show", "--format", "json").stdout)
    return report, sum(psutil.Process().cpu_times()[2:4]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=AMOUNTS)
    parser.add_argument("amount", type=int, nargs="?", help="steps, or seconds")
    parser.add_argument("--real-gpu", action="store_true", help="use this machine's own first GPU")
    options = parser.parse_args()
    job = (sys.executable, JOBS / "lasting.py", options.job, options.amount or AMOUNTS[options.job])
    with tempfile.TemporaryDirectory() as folder:
        machines = [(Machine if options.real_gpu else SimulatedMachine)(Path(folder, name)) for name in "ab"]
        readings = follow(machines, job, 0.1 if options.job == "steps" else 2)
        report, seconds = timed_report(machines[1])
    shown = [readings[round(share * (len(readings) - 1))] for share in (0.1, 0.25, 0.5, 0.75, 1)]
    print("seconds  job unwatched  job watched  gpuwhy (MiB resident)  descriptors  record (KiB)")
    for one in shown:
        sizes = f"{one.unwatched / MIB:13.1f}  {one.watched / MIB:11.1f}  {one.gpuwhy / MIB:21.1f}"
        print(f"{one.time - readings[0].time:7.0f}  {sizes}  {one.descriptors:11}  {one.record / 1024:12.0f}")
    print(f"{report['metrics']['steps']:,} steps. {report['verdict']} The report takes {seconds:.2f} s of CPU.")
    half, last = shown[2], shown[-1]
    growth = max(last.watched - half.watched, last.gpuwhy - half.gpuwhy)
    return int(growth > MOST_GROWTH or last.record > LARGEST_RECORD or seconds > SLOWEST_REPORT)


if __name__ == "__main__":
    sys.exit(main())
