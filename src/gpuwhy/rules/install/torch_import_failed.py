from __future__ import annotations

from gpuwhy.advice.install.pytorch import reinstall
from gpuwhy.derive.build import torch_of
from gpuwhy.facts import Facts
from gpuwhy.location import Location
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.install.library_conflict import is_about_a_library
from gpuwhy.rules.rule import Rule

DOC = """\
`import torch` fails, crashes or hangs: usually a file of yours named torch.py, an interrupted installation or a \
slow disk. Rename the file, or install the same build again."""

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
            "Allow more time, with `gpuwhy check --timeout 600`: a first import from a slow disk can take minutes.",
            alternatives=('To see where it stops, run `python -X importtime -c "import torch"`.',),
        )
        return Finding(RULE.id, "error", "measured", "`import torch` does not finish.", (failure.message,), fix=fix)
    summary = f"`import torch` {'crashes Python' if failure.how == 'crash' else 'fails'}."
    lacking = MISSING_MODULE in failure.message and f"{MISSING_MODULE} 'torch" not in failure.message
    fix = Fix("Install the package that the error names.") if lacking else reinstall(facts).as_fix(facts)
    return Finding(RULE.id, "error", "measured", summary, (failure.message,), fix=fix)


RULE = Rule("torch-import-failed", "PyTorch is installed, but cannot be imported", DOC, check)
