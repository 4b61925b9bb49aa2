from __future__ import annotations

import re

from gpuwhy.facts import Facts
from gpuwhy.knowledge.runtimes import named
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import Rule

DOC = """\
A runtime such as ONNX Runtime or TensorFlow cannot load the version of a CUDA library that it was built for. \
Install its build for this machine's CUDA, or the libraries that it names. Only `explain` reports this."""


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("runtime-library")
    if not symptom:
        return None
    runtime, file = named(symptom.details["runtime"]), symptom.details.get("file")
    written = file and re.search(re.escape(file), symptom.quote, re.IGNORECASE)  # the details are in lower case
    summary = f"{runtime.name} cannot " + (
        f"find {written[0] if written else file}." if file else "load a library in the version that it needs."
    )
    fix = Fix(runtime.libraries)
    return Finding(RULE.id, "error", "measured", summary, (symptom.quote,), symptom.location, fix)


RULE = Rule("runtime-library-missing", "A runtime other than PyTorch cannot load a library", DOC, check)
