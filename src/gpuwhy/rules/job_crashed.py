from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.facts.endings import Ending
from gpuwhy.facts.job import Job
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rank_words import signal_name
from gpuwhy.rules.rule import Rule
from gpuwhy.units import counted, duration

DOC = """\
The job ended with an error that gpuwhy does not know as a problem of the GPU, its set-up or the loader's workers, was
killed by a signal, or exited with an error code. The job's own output says more. Steps that it made before are still
judged. Ctrl-C, SIGTERM and `--steps` are no crash. In pasted text it is a segmentation fault or its like, or a
notebook's dead kernel, where nothing else in the text gives a cause."""

_LATE = (
    "The GPU reports its errors late, so this line may be innocent. Run once with CUDA_LAUNCH_BLOCKING=1, or on the "
    "CPU, to find the real one. A device-side assert is usually a label or an index that is out of range."
)
_NATIVE = "Run it again with PYTHONFAULTHANDLER=1, which prints the line that a crash in native code comes from."
_OWN_OUTPUT = "gpuwhy saw no exception: see the end of the job's own output."
_BY_SIGNAL = {
    **dict.fromkeys(("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE"), _NATIVE),
    "SIGKILL": "SIGKILL comes from outside: a user, a scheduler, or a system that is short of RAM. See their logs.",
    "SIGHUP": "SIGHUP comes when the terminal or the SSH connection closes. Start long jobs under tmux or nohup.",
}
_DEATHS = {
    "native": (
        "The job crashed in native code, for a reason that gpuwhy cannot tell.",
        f"{_NATIVE} A driver or a GPU library can be the cause, so try those too.",
    ),
    "kernel": (
        "The notebook's kernel died, for a reason that gpuwhy cannot tell.",
        "Run the same code as a script in a terminal, which shows its last words: often the RAM ran out, or a library "
        "failed to load. Try the set-up too.",
    ),
}
_FAULT_ON_WINDOWS = 0xC0000000  # and above, such as an access violation


def check(facts: Facts) -> Finding | None:
    died = facts.symptom("died")
    if died:
        summary, advice = _DEATHS[died.details["how"]]
        return Finding(RULE.id, "error", "measured", summary, (died.quote,), fix=Fix(advice, ("gpuwhy check",)))
    crash = facts.job and facts.job.crash
    if facts.job and not crash and facts.ending and facts.ending.how == "failed":
        return _without_exception(facts, facts.job, facts.ending)
    if not facts.job or not crash or any(symptom.location == crash.location for symptom in facts.symptoms):
        return None
    if facts.symptom("torch-not-found", "worker-start", "shm-exhausted", "host-out-of-memory"):
        return None
    when = f"in step {facts.job.steps:,}" if facts.job.steps < 2 else f"after {counted(facts.job.steps, 'step')}"
    from_gpu = "device-side assert triggered" in crash.message or "illegal memory access" in crash.message
    return Finding(
        RULE.id,
        "error",
        "measured",
        f"The job stopped with an error {when if facts.job.steps else 'before its first step'}.",
        (crash.message,),
        crash.location,
        Fix(_LATE if from_gpu else "gpuwhy knows no cause for this one: see the job's own traceback."),
    )


def _without_exception(facts: Facts, job: Job, ending: Ending) -> Finding | None:
    if facts.hang or (facts.group and facts.group.death) or facts.symptom("host-out-of-memory", "time-limit"):
        return None
    code = ending.code or 0
    if code < 0:
        name = signal_name(-code)
        what, advice = f"The job was killed by {name}", _BY_SIGNAL.get(name, f"Find out what sends it {name}.")
    else:
        what = f"The {'job' if ending.own else 'command'} exited with code {hex(code) if code > 0xFFFF else code}"
        advice = _NATIVE if code >= _FAULT_ON_WINDOWS else _OWN_OUTPUT
    # The last steps of a job that is killed are not in its record.
    when = f" after {'at least ' * (code < 0)}{counted(job.steps, 'step')}" if job.steps else ""
    evidence = ["It was last seen on this line, a moment before its end."] if ending.location else []
    evidence += [f"It took no steps in its last {duration(ending.stepless)}."] if ending.stepless else []
    return Finding(
        RULE.id,
        "error",
        "measured",
        f"{what}{when}.",
        tuple(evidence),
        ending.location,
        Fix(advice),
        {"exit_code": code},
    )


RULE = Rule("job-crashed", "The job ended with an error of its own", DOC, check, explains=("gpu-bound",))
