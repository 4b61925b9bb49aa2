"""What went wrong in a run, as the same symptoms that a pasted message would give."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from gpuwhy.analyse.frames import Stacks
from gpuwhy.analyse.memory import symptom_of
from gpuwhy.facts.job import Crash, Job, LeftOnCpu
from gpuwhy.facts.machine import Machine
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.frameworks import FRAMEWORKS
from gpuwhy.location import Location
from gpuwhy.record.reader import Event, Events, Record
from gpuwhy.units import size

_AFTER_A_KILL = re.compile(r"(?i)kill|worker|connection|pipe|EOF|terminated|timed? ?out|NCCL|exit status")
KILLED = (-9, 137)
TERMINATED = (-15, 143, -9, 137)
NEARLY_FULL = 0.9
DEADLINE_SLACK = 90.0  # Slurm ends a job up to a minute late


def last_error(record: Record, process: Events) -> Event:
    """The error that ended the work: an uncaught one, or a caught one after which the job failed or did no more."""
    errors, end = process.all("error"), process.last("end")
    fatal = [error for error in errors if error["fatal"]]
    if fatal or not errors:
        return (fatal or [{}])[-1]
    failed = record.supervisor.last("exit").get("code", 0) > 0
    if not failed and not _in_text(errors[-1]["text"]):  # the job got over it, and it is none of gpuwhy's business
        return {}
    return errors[-1] if errors[-1]["steps"] >= end.get("steps", 1 << 62) or (failed and not end) else {}


def crash_of(record: Record, process: Events, stacks: Stacks) -> Crash | None:
    error = last_error(record, process)
    if not error:
        return None
    left_on_cpu = next(
        (other["stray"] for other in process.all("error") if other["stray"] and other["text"] == error["text"]), None
    )
    lines = [line for line in error["text"].splitlines() if re.match(r"[\w.]+: ", line)]
    return Crash(
        (lines or [error["kind"]])[-1][:300],
        stacks[error["stack"]].location,
        _left_on_cpu(left_on_cpu) if left_on_cpu else None,
    )


def _left_on_cpu(found: dict[str, Any]) -> LeftOnCpu:
    location = Location(found["file"], found["line"], found["code"] or None) if "file" in found else None
    return LeftOnCpu(found["name"], found["why"], location, tuple(found["shape"]) if "shape" in found else None)


def symptoms_of(record: Record, process: Events, job: Job, machine: Machine) -> tuple[Symptom, ...]:
    failed = [(other, last_error(record, other)) for other in record.processes]
    if record.supervisor.last("exit").get("code") == 0:  # a helper's failure that the job got over
        failed = [(other, error) for other, error in failed if other is process]
    found = []
    for other, error in sorted(failed, key=lambda pair: pair[0] is not process):
        location = Stacks(other)[error["stack"]].location if error else None
        found += [_placed(symptom, location) for symptom in _in_text(error.get("text", ""))]
    # A worker's own error says more than the main process's note that it died.
    found.sort(key=lambda symptom: symptom.details.get("reason") == "exited")
    for symptom in _in_text(process.last("refusal").get("text", "")):  # the probe asked; the job saw no error
        found.append(
            replace(symptom, quote=f"torch's reason: {symptom.quote.partition('Error: ')[2] or symptom.quote}")
        )
    if not any(symptom.kind == "gpu-out-of-memory" for symptom in found):
        found += filter(None, [symptom_of(process, Stacks(process), job.memory)])
    return (*found, *_endings(record, process, machine), *_placements(job))


def _in_text(text: str) -> tuple[Symptom, ...]:
    from gpuwhy.parse.errors import symptoms_in

    return symptoms_in(text) if text else ()


def _placed(symptom: Symptom, location: Location | None) -> Symptom:
    asked = re.search(r"cuda:(\d+)|(?:cuda|set_device)\((\d+)\)", location.code or "") if location else None
    if symptom.kind == "invalid-ordinal" and asked:
        symptom = replace(symptom, details={"index": int(asked[1] or asked[2]), **symptom.details})
    return replace(symptom, location=location or symptom.location)


def _endings(record: Record, process: Events, machine: Machine) -> list[Symptom]:
    supervisor = record.supervisor
    ending, ram, deadline = supervisor.last("exit"), supervisor.last("ram"), supervisor.last("deadline")
    variables, loads = process.last("start")["variables"], supervisor.all("load")
    ended = ending.get("time") or (loads[-1]["time"] if loads else 0)
    cut_off = not process.all("end") and not ending.get("stopped")
    if deadline and cut_off and ending.get("code") in TERMINATED and abs(ended - deadline["time"]) < DEADLINE_SLACK:
        return [
            Symptom("time-limit", "It was ended as its allocation ran out.", {"job": variables.get("SLURM_JOB_ID")})
        ]
    granted = variables.get("SLURM_MEM_PER_NODE", "")
    limit = min(ram.get("limit") or 1 << 62, int(granted) << 20 if granted.isdigit() and int(granted) else 1 << 62)
    held = max([ending.get("peak") or 0, *(load["ram"] for load in loads[-5:])])
    killed = cut_off and ending.get("code") in KILLED
    # Linux counts its kills for the whole control group, or the whole machine.
    own_error = any(one["fatal"] and not _AFTER_A_KILL.search(one["text"]) for one in process.all("error"))
    failed = ending.get("code", 0) != 0 and not ending.get("stopped") and not own_error
    if not (failed and ram.get("kills")) and not (killed and (held > NEARLY_FULL * limit or ram.get("kills") is None)):
        return []
    by = "slurm" if machine.slurm and machine.slurm.job_id else "container" if machine.container else "kernel"
    sure = ram.get("kills") or held > NEARLY_FULL * limit
    quote = f"Before it was killed it held {size(held)} of RAM" + (
        f"; the limit is {size(limit)}." if limit < 1 << 62 else "."
    )
    return [Symptom("host-out-of-memory", quote, {"by": by if sure else "signal"})]


def _placements(job: Job) -> list[Symptom]:
    found = []
    for model in job.models:
        if model.spilled and any(device != "cpu" for device in model.devices):
            quote = f"{model.name}'s hf_device_map names {' and '.join(model.spilled)}."
            loaded = job.note("dispatch")
            where = loaded.location if loaded else model.called_at
            found.append(Symptom("offloaded", quote, {"to": " and ".join(model.spilled)}, where))
        unasked = next(filter(None, (framework.data_parallel(job) for framework in FRAMEWORKS)), None)
        if len(model.replicas) > 1 and unasked:
            count, batch = len(model.replicas), unasked.values.get("per_device_train_batch_size")
            quote = f"One process drives {count} GPUs"
            quote += f", and each step takes {batch * count} samples where the arguments say {batch}." if batch else "."
            found.append(Symptom("data-parallel", quote, {"by": "trainer", "gpus": count}, unasked.location))
    return found
