from __future__ import annotations

from gpuwhy.advice.install.prescription import reinstall
from gpuwhy.derive.build import torch_of
from gpuwhy.facts import Facts
from gpuwhy.location import Location
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.install.library_conflict import is_about_a_library
from gpuwhy.rules.rule import Rule

DOC = """\
`import torch` raises an error, kills Python or never ends. The usual causes are a file of your own named torch.py, \
an installation that was interrupted, and a slow network disk.

Rename the file, or install the same build again."""

MISSING_MODULE = "No module named"


def check(facts: Facts) -> Finding | None:
    shadow, failure = facts.install.shadow, torch_of(facts).failure
    if shadow:
        summary = "A file of yours is named torch, so Python imports it in place of PyTorch."
        return Finding(RULE.id, "error", "measured", summary, (shadow,), Location(shadow), Fix("Rename it."))
    if not failure or failure.step != "import" or is_about_a_library(facts):
        return None
    if failure.how == "hang":
        fix = Fix(
            "A first import from a slow disk or under a virus scanner can take minutes: allow more with "
            '`gpuwhy check --timeout 600`. To see where it stops, run `python -X importtime -c "import torch"`.'
        )
        return Finding(RULE.id, "error", "measured", "`import torch` does not finish.", (failure.message,), fix=fix)
    summary = f"`import torch` {'crashes Python' if failure.how == 'crash' else 'fails'}."
    lacking = MISSING_MODULE in failure.message and f"{MISSING_MODULE} 'torch" not in failure.message
    fix = Fix("Install the package that the error names.") if lacking else reinstall(facts).as_fix(facts)
    return Finding(RULE.id, "error", "measured", summary, (failure.message,), fix=fix)


RULE = Rule("torch-import-failed", "PyTorch is installed, but cannot be imported", DOC, check)
