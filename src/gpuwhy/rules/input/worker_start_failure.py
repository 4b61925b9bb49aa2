from __future__ import annotations

from gpuwhy.advice.speed.workers import GUARD
from gpuwhy.facts import Facts
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import Rule

DOC = """\
The processes that load data could not start, or died.

On Windows and macOS, and on Linux from Python 3.14, each worker is a new Python that imports your script again and
receives the dataset by pickling. So the script needs a `__main__` guard, and the dataset, its transforms and
`collate_fn` must be defined at the top level of a file. Where workers are forked, they cannot use CUDA. On Windows
each worker also reserves gigabytes of the paging file for torch's libraries.

`num_workers=0` always gets past the error, at the cost of loading in the main process."""

_MEANWHILE = " Until then, num_workers=0 runs without workers."
_ADVICE = {
    "main-guard": (
        "Each new worker imported the script and tried to start the training again: it has no __main__ guard.",
        Fix(
            "Move the code that trains into a function, and call it under the guard." + _MEANWHILE,
            edits=(GUARD,),
        ),
    ),
    "pickle": (
        "A new worker process could not be given {name}: it cannot be pickled and imported again.",
        Fix(
            "Define the dataset, its transforms and collate_fn at the top level of a .py file: not as a lambda, inside "
            "a function or in a notebook cell. Open files and connections in the worker, on first use." + _MEANWHILE
        ),
    ),
    "cuda-fork": (
        "A forked process tried to use CUDA after its parent had started it, which CUDA forbids.",
        Fix(
            "Keep the dataset and collate_fn on the CPU, and move each batch to the GPU in the training loop. If the "
            'child really needs the GPU, start it with spawn: DataLoader(..., multiprocessing_context="spawn"), or '
            'multiprocessing.get_context("spawn") for processes of your own.'
        ),
    ),
    "paging-file": (
        "Windows ran out of virtual memory (RAM plus paging file). Each loader worker reserves gigabytes of it.",
        Fix(
            "Use fewer workers (try num_workers=2, then 0) and close other programs. Or enlarge the paging file: "
            "System Properties > Advanced > Performance > Advanced > Virtual memory, on a disk with room."
        ),
    ),
    "daemon": (
        "A daemon process, such as a worker of multiprocessing.Pool or Celery, tried to start workers of its own.",
        Fix("Use num_workers=0 inside it, or start it with concurrent.futures.ProcessPoolExecutor (Python 3.9+)."),
    ),
    "crashed": (
        "A loader worker crashed in native code, such as an image decoder's or a file format's.",
        Fix(
            "Run it with num_workers=0 and PYTHONFAULTHANDLER=1, so that Python names the line. If it then does not "
            'crash, the workers probably inherit an open file: give the DataLoader multiprocessing_context="spawn".'
        ),
    ),
    "exited": (
        "A loader worker died, and this message does not say why.",
        Fix(
            "Look above this traceback, or in the terminal behind the notebook, for the worker's own error; running "
            "once with num_workers=0 shows an error in the dataset directly. On Windows and macOS the usual cause is "
            "a missing __main__ guard or a dataset class defined in a notebook; on Linux, too little RAM or /dev/shm."
        ),
    ),
}


def _symptom(facts: Facts) -> Symptom | None:
    symptom = facts.symptom("worker-start")
    if symptom and symptom.details["reason"] == "exited" and facts.symptom("shm-exhausted", "host-out-of-memory"):
        return None
    return symptom


def check(facts: Facts) -> Finding | None:
    symptom = _symptom(facts)
    if not symptom:
        return None
    reason = symptom.details["reason"]
    summary, fix = _ADVICE[reason]
    return Finding(
        RULE.id,
        "error",
        "likely" if reason == "exited" else "measured",
        summary.format(name=symptom.details.get("name", "an object that it needs")),
        (symptom.quote,),
        symptom.location,
        fix,
        {"reason": reason},
    )


RULE = Rule("worker-start-failure", "The loader's workers cannot start, or have died", DOC, check)
