from __future__ import annotations

from gpuwhy.derive.build import build_of
from gpuwhy.derive.compatibility import needs_other_build
from gpuwhy.derive.gpus import cuda_failed
from gpuwhy.facts import Facts
from gpuwhy.knowledge import dotted, drivers
from gpuwhy.report import Finding
from gpuwhy.rules.rule import Rule

DOC = """\
PyTorch runs on the CUDA that it brings. nvidia-smi's "CUDA Version" is the newest that the driver supports, and \
`nvcc`'s matters only for compiling extensions. They need not agree."""


def check(facts: Facts) -> Finding | None:
    cuda, driver, toolkit = build_of(facts).cuda, facts.machine.driver, facts.install.toolkit
    if (
        cuda is None
        or needs_other_build(facts)
        or facts.symptom("library-clash", "companion-mismatch", "driver-mismatch")
    ):
        return None
    if cuda_failed(facts) or (facts.job and not facts.job.gpus):  # the reader has something else to think about
        return None
    evidence = []
    if driver.cuda and driver.cuda != cuda and drivers.supports(driver, cuda, facts.machine):
        reason = "a newer driver runs older builds" if driver.cuda > cuda else "only the major version has to match"
        evidence.append(f"nvidia-smi's {dotted(driver.cuda)} is the newest that the driver supports, and {reason}.")
    if toolkit and toolkit != cuda:
        place = f" at {facts.install.toolkit_path}" if facts.install.toolkit_path else ""
        need = f", which needs a toolkit of version {cuda[0]}" if toolkit[0] != cuda[0] else ""
        evidence.append(f"The toolkit {dotted(toolkit)}{place} is used only to compile extensions{need}.")
    if not evidence:
        return None
    summary = f"The CUDA versions differ, and that is fine: PyTorch brings its own, {dotted(cuda)}."
    return Finding(RULE.id, "info", "measured", summary, tuple(evidence), key_evidence=len(evidence))


RULE = Rule("toolkit-version-irrelevant", "Differing CUDA versions are normal", DOC, check)
