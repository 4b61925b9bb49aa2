"""The answer about a text from a runtime other than PyTorch. The rules' advice is PyTorch's, and must not reach it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Sequence

from gpuwhy.facts import Facts
from gpuwhy.knowledge.runtimes import Runtime, signs_of
from gpuwhy.parse.alarms import Alarm
from gpuwhy.parse.paste import Paste
from gpuwhy.parse.squeezed import Squeezed
from gpuwhy.report import Finding, Fix
from gpuwhy.reports.explain.verdict import Answer, group_of, open_question, quoting, speed_of

# Causes that hold whoever uses the GPU, beside those of the group "Machine".
_ANYONES = (
    *("runtime-library-missing", "visible-devices-empty", "visible-devices-invalid", "oom-other-process"),
    *("oom-workload-too-large", "host-out-of-memory", "job-crashed", "gpu-throttled", "time-limit"),
)
_TORCHS_OWN = r"(?i)torch|loader|\.item\(\)"


def findings_for(runtime: Runtime, findings: Sequence[Finding], facts: Facts) -> tuple[Finding, ...]:
    kept = (finding for finding in findings if finding.id in _ANYONES or group_of(finding) == "Machine")
    return tuple(_reworded(finding, runtime, facts) for finding in kept if finding.is_problem)


def unclaimed(finding: Finding, facts: Facts) -> Finding:
    """Nothing is to be installed again while it is not known which package misses the library."""
    symptom = facts.symptom("library-clash")
    if finding.id != "library-conflict" or not symptom or symptom.details.get("asker") != "unknown":
        return finding
    advice = (
        "The last frame of the traceback shows which package asks for it. Install that package's build for the CUDA "
        "version that is on this machine. If the package is torch itself, this command names the fix:"
    )
    return replace(finding, confidence="likely", fix=Fix(advice, ("gpuwhy check",)), data={})


def _reworded(finding: Finding, runtime: Runtime, facts: Facts) -> Finding:
    name, old = runtime.name, facts.symptom("driver-too-old")
    if finding.id == "driver-too-old" and not (old and old.details.get("needs")):
        summary = f"The driver is too old for the CUDA that {name} was built with, or is out of its reach."
        advice = f"Update the driver, or install a build of {name} for the CUDA version that nvidia-smi shows."
        return replace(finding, summary=summary, fix=Fix(advice, ("nvidia-smi",)), data={})
    if finding.id == "no-cuda-gpu" and not facts.machine.hosted:
        advice = f"CUDA runs only on NVIDIA GPUs. Without one, run {name} on the CPU, or on its build for your GPU."
        return replace(finding, summary=f"{name} finds no NVIDIA GPU.", fix=Fix(advice), data={})
    if finding.id == "oom-workload-too-large":
        advice = f"First see whether something else holds the GPU. If not: {runtime.memory}"
        return replace(finding, summary=f"{name} ran out of GPU memory.", fix=Fix(advice, ("nvidia-smi",)))
    if finding.id == "job-crashed":
        return replace(finding, fix=Fix(f"See whether {name} starts and finds the GPU.", (runtime.ask,)))
    fix = finding.fix or Fix("")
    sentences = [one for one in re.split(r"(?<=\.) (?=[A-Z])", fix.text) if not re.search(_TORCHS_OWN, one)]
    commands = tuple(command for command in fix.commands if "torch" not in command)
    summary = finding.summary.replace("PyTorch", name)
    return replace(finding, summary=summary, fix=Fix(" ".join(sentences), commands) if sentences else None)


def known(runtime: Runtime, facts: Facts, paste: Paste) -> Answer | None:
    """What one of its own messages means, or one of CUDA's that no rule can settle for it."""
    name, text = runtime.name, Squeezed(paste.text)
    for sign in signs_of(name):
        for place in text.places(sign.sign):
            return _asking(runtime, f"{name} says: {quoting(text.quote(*place))} {sign.means}")
    if facts.symptom("no-kernel-image"):
        verdict = f"This build of {name} has no code for the GPU, which is most likely too new or too old for it."
        return _asking(runtime, verdict)
    if paste.has("_status_alloc_failed"):
        return _asking(runtime, f"A CUDA library under {name} got no memory: most likely the GPU's is full.")
    return None


def without_cause(runtime: Runtime, facts: Facts, paste: Paste, alarm: Alarm | None) -> Answer:
    name = runtime.name
    answer = known(runtime, facts, paste)
    if answer:
        return answer
    line = facts.symptoms[0].quote if facts.symptoms else alarm and alarm.line
    if line:
        return _asking(
            runtime, f"The text seems to be about {name}, and gpuwhy cannot tell what lies behind {quoting(line)}"
        )
    # A busy GPU may be busy with something else, or with a part of the model.
    busy = " The GPU is busy." if (speed := speed_of(facts)) and speed.status == "healthy" and facts.logs.traces else ""
    return _asking(
        runtime, f"The text seems to be about {name}, and gpuwhy cannot tell from it how that uses the GPU.{busy}"
    )


def _asking(runtime: Runtime, verdict: str) -> Answer:
    return open_question(verdict, f"whether {runtime.name} can use the GPU", runtime.ask, settles=False)
