from __future__ import annotations

from gpuwhy.derive.build import torch_of
from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix, Severity
from gpuwhy.rules.rule import Rule

DOC = """\
A new Python would work, but this one imported an earlier PyTorch, looked for GPUs when none was visible, or had a \
kernel fail. Restart it, or the notebook's kernel. Only `gpuwhy.check()` can see this."""

_RESTART = "Restart the kernel, or this Python, and run your cells again."
_SET_FIRST = " If a cell sets CUDA_VISIBLE_DEVICES, run that one first."
_FIND_IT = " To find the faulty line, set CUDA_LAUNCH_BLOCKING=1 before importing torch."


def check(facts: Facts) -> Finding | None:
    session, installed = facts.session, torch_of(facts).version
    if session is None:
        return None
    if session.cuda_error:
        summary = "This Python's CUDA is broken by an earlier error, until it is restarted."
        return Finding(RULE.id, "error", "measured", summary, (session.cuda_error,), fix=Fix(_RESTART + _FIND_IT))
    loaded = session.loaded_torch
    if loaded and installed and loaded != installed:
        severity: Severity = "error" if loaded.endswith("+cpu") and not installed.endswith("+cpu") else "warning"
        summary = f"This Python still runs PyTorch {loaded}, though {installed} is now installed."
        reason = "The checks above are of the installed one."
        return Finding(RULE.id, severity, "measured", summary, (reason,), fix=Fix(_RESTART))
    if session.cuda_failed and facts.machine.driver.cuda_error == 0:
        summary = "This Python looked for a GPU when none was visible, and CUDA does not look again."
        reason = "A new Python with the same variables finds one."
        return Finding(RULE.id, "error", "measured", summary, (reason,), fix=Fix(_RESTART + _SET_FIRST))
    return None


RULE = Rule("restart-needed", "The running Python must be restarted", DOC, check)
