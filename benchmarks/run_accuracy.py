"""How often `gpuwhy run` names the planted cause and its line, and how close its GPU utilization and gain come.

    python benchmarks/run_accuracy.py [--real-gpu] [--quick] [NAME...]

Each job runs four times: bare, repaired, and under gpuwhy with NVML and without. The truth is the simulator's
kernel time for a step of the bare job, over the step time that the job itself clocks under gpuwhy. The true gain is
that step time over the repaired job's. A real GPU has no ground truth for the GPU utilization.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.catalogue import planted_jobs
from support.machines import GPUWHY, SIMGPU, Machine, SimulatedMachine
from support.runs import place, watch

FILES = ("healthy", "starved", "stalled", "networks", "driven")
LENGTH = "2"


def account(machine, command, truth=False):
    file = machine.folder / "account.json"
    env = {"PLANTED_ACCOUNT": str(file), "PLANTED_LENGTH": LENGTH}
    if truth:
        simulated = isinstance(machine, SimulatedMachine)
        env["PLANTED_TRUTH"] = json.dumps(
            [sys.executable, str(SIMGPU), "truth", str(machine.file)] if simulated else []
        )
    done = machine.run(*command, env=env)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return json.loads(file.read_text())


def watched(machine, job, gpu_seconds):
    output = machine.folder / "report.json"
    own = account(machine, [*GPUWHY, "run", "--format", "json", "-o", output, "--", *job.command])
    report = json.loads(output.read_text())
    problems = [finding for finding in report["findings"] if finding["severity"] != "info"]
    first = problems[0] if problems else {"id": None, "location": None, "data": {}}
    line = first["location"] and Path(first["location"]["file"]) == job.file and first["location"]["line"]
    step = own["step"] if job.cause else report["metrics"]["step_ms"] / 1000  # a healthy job may pause once
    return {
        "found": "+".join(finding["id"] for finding in problems) or "healthy",
        "right": first["id"] == job.cause and (line or None) == job.blamed,
        "busy": report["metrics"]["gpu_busy"],
        "error": report["metrics"]["gpu_busy"] - min(1.0, gpu_seconds / step) if gpu_seconds else None,
        "gain": first["data"].get("speedup"),
        "step": step,
    }


def measure(job, folder, options):
    if options.real_gpu:
        machines = [Machine(folder / "card")]
    else:
        machines = [SimulatedMachine(folder / "with", job.gpus)]
        machines += [SimulatedMachine(folder / "without", job.gpus, "--fault", "nvml-unknown")]
    gpu_seconds = account(machines[0], job.command, truth=True)["gpu"]
    runs = [watched(machine, job, gpu_seconds) for machine in machines[-1 if options.quick else 0 :]]
    gain_error = None
    if job.cause and job.gain and runs[0]["gain"]:
        repaired = account(machines[0], [*job.command, "repaired"], truth=True)
        gain_error = runs[0]["gain"] / (runs[0]["step"] / repaired["step"]) - 1
    return runs, gain_error


def signed(value, form):
    return "-" if value is None else format(value, form)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--real-gpu", action="store_true")
    parser.add_argument("--quick", action="store_true", help="leave out the run with NVML")
    parser.add_argument("names", nargs="*", help="jobs, or files of jobs")
    options = parser.parse_args()
    jobs = [job for job in planted_jobs(*FILES) if not options.names or {job.name, job.file.stem} & set(options.names)]
    print("On a real GPU." if options.real_gpu else "Simulated GPU.")
    print(f"{'job':30}{'right':7}{'busy':6}{'error: NVML, none':20}{'gain':7}{'error':7}found")
    results = []
    for job in jobs:
        with tempfile.TemporaryDirectory() as folder:
            runs, gain_error = measure(job, Path(folder), options)
        results.append((runs, gain_error))
        right, errors = all(run["right"] for run in runs), " ".join(signed(run["error"], "+.3f") for run in runs)
        found = " | ".join(dict.fromkeys(run["found"] for run in runs))
        gains = f"{signed(runs[0]['gain'], '.2f'):7}{signed(gain_error, '+.0%'):7}"
        print(f"{job.name:30}{'yes' if right else 'NO':7}{runs[0]['busy']:<6.2f}{errors:20}{gains}{found}", flush=True)
    summarise(results)
    placed(options)


def placed(options):
    """Jobs on the wrong device have a cause and a line, but no speed to judge."""
    jobs = [
        job for job in planted_jobs("misplaced") if not options.names or {job.name, "misplaced"} & set(options.names)
    ]
    wrong = []
    for job in [] if options.real_gpu else jobs:
        with tempfile.TemporaryDirectory() as folder:
            run = watch(SimulatedMachine(folder, job.gpus), *job.command, code=None)
        if not run.ids or (run.ids[0], place(run.first)) != (job.cause, (job.file.name, job.blamed)):
            wrong.append(job.name)
    if jobs and not options.real_gpu:
        print(f"Misplaced jobs, cause and line right: {len(jobs) - len(wrong)} of {len(jobs)}", *wrong)


def summarise(results):
    print(f"\nCause and line right: {sum(all(run['right'] for run in runs) for runs, _ in results)} of {len(results)}")
    columns = {
        "with NVML": [runs[0]["error"] for runs, _ in results],
        "without": [runs[-1]["error"] for runs, _ in results],
    }
    limits = [(f"Busy share {name}", errors, 0.05) for name, errors in columns.items()]
    for name, errors, limit in [*limits, ("Gain", [error for _, error in results], 0.15)]:
        sizes = sorted(abs(error) for error in errors if error is not None)
        if sizes:
            within = sum(size <= limit for size in sizes)
            print(
                f"{name}: {within} of {len(sizes)} within {limit}; median {sizes[len(sizes) // 2]:.3f}, worst "
                f"{sizes[-1]:.3f}"
            )


if __name__ == "__main__":
    main()
