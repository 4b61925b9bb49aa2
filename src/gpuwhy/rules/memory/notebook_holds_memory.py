from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from gpuwhy.advice.memory import release
from gpuwhy.facts import Facts
from gpuwhy.facts.session import Holdings
from gpuwhy.report import Finding
from gpuwhy.rules.rule import Rule
from gpuwhy.units import size

DOC = """\
Python keeps the last error's tensors for the debugger, and IPython keeps each shown value in `Out`. Neither `del`
nor `torch.cuda.empty_cache()` frees them. `gpuwhy.memory()` warns from 32 MiB, and `gpuwhy.free_memory()` releases
both."""

NOTABLE = 32 << 20
MOST_NAMED = 4
STALE_SHARE = 0.1  # of this process's tensors, from which old ones are named as the cause of running out
_EFFECTS = ("oom-workload-too-large", "oom-fragmentation")


def check(facts: Facts) -> Finding | None:
    holdings = facts.session.holdings if facts.session else None
    if not holdings or not any(holder.size for holder in holdings.holders):
        return None
    parts = {"the last traceback": holdings.held_by("traceback"), "the output history": holdings.held_by("output")}
    needless = sum(parts.values())
    data = {"releasable_bytes": needless, "variables_bytes": holdings.held_by("variable")}
    if needless >= NOTABLE:
        referrers = " and ".join(name for name, count in parts.items() if count)
        summary = f"{size(needless)} of GPU memory is held only by {referrers}."
        reason = "No variable leads to it, so neither `del` nor torch.cuda.empty_cache() can free it."
        fix = release.old_references(traceback=bool(parts["the last traceback"])).as_fix(facts)
        return Finding(RULE.id, "warning", "measured", summary, (reason,), fix=fix, data=data)
    variables = [holder for holder in holdings.holders if holder.kind == "variable"]
    if data["variables_bytes"] < NOTABLE:
        return None
    largest = max(variables, key=lambda holder: holder.size)
    with_it = [holder.name for holder in variables if largest.name in holder.shared_with][:MOST_NAMED]
    summary = (
        f"Your variables hold {size(data['variables_bytes'])}, of which `{largest.name}` has {size(largest.size)}."
    )
    evidence = (f"Some of that is also held by {', '.join(with_it)}.",) if with_it else ()
    fix = release.DELETE_VARIABLES.as_fix(facts)
    return Finding(RULE.id, "info", "measured", summary, evidence, fix=fix, data=data)


def blame_old_tensors(findings: Sequence[Finding], stale: Finding, holdings: Holdings) -> tuple[Finding, ...] | None:
    """While old tensors fill the GPU, running out does not show that the workload is too large. None if they do not."""
    effect = next((finding for finding in findings if finding.id in _EFFECTS), None)
    if not (effect and stale.is_problem and stale.data["releasable_bytes"] > STALE_SHARE * holdings.allocated):
        return None
    evidence = (*stale.evidence, "Whether this work fits without it will show when you run it again.")
    cause = replace(stale, severity="error", evidence=evidence, location=effect.location)
    return tuple(cause if finding is effect else finding for finding in findings)


RULE = Rule("notebook-holds-memory", "An old traceback or output holds GPU memory", DOC, check)
