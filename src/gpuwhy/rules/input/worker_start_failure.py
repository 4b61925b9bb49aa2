from __future__ import annotations

from gpuwhy.advice.speed.worker_failures import for_failure
from gpuwhy.facts import Facts
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.report import Finding
from gpuwhy.rules.rule import Rule

DOC = """\
The DataLoader's workers could not start, or died. On Windows and macOS, and from Python 3.14, each worker is a new
Python that imports your script again and is sent the dataset by pickle. So the script needs a `__main__` guard, and the
dataset, transforms and `collate_fn` must be defined at the top level of a file. Forked workers cannot use CUDA.

`num_workers=0` always gets past the error, at the cost of loading in the main process."""

_SUMMARIES = {
    "main-guard": "Each new worker imported the script and started the training again: it has no __main__ guard.",
    "pickle": "A new worker process could not be given {name}: it cannot be pickled and imported again.",
    "cuda-fork": "A forked process tried to use CUDA after its parent had started it, which CUDA forbids.",
    "paging-file": "Windows ran out of virtual memory (RAM plus paging file). Each worker reserves gigabytes of it.",
    "daemon": "A daemon process, such as a worker of multiprocessing.Pool or Celery, tried to start its own workers.",
    "crashed": "A loader worker crashed in native code, such as an image decoder's or a file format's.",
    "exited": "A loader worker died, and this message does not say why.",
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
    return Finding(
        RULE.id,
        "error",
        "likely" if reason == "exited" else "measured",
        _SUMMARIES[reason].format(name=symptom.details.get("name", "an object that it needs")),
        (symptom.quote,),
        symptom.location,
        for_failure(facts, reason).as_fix(facts),
        {"reason": reason},
    )


RULE = Rule("worker-start-failure", "The loader's workers cannot start, or have died", DOC, check)
