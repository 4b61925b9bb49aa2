from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.report import Edit, Finding, Fix
from gpuwhy.rules.rule import Rule
from gpuwhy.units import size

DOC = """\
Python keeps the last error for the debugger, and with it every tensor of every function that the error passed \
through. IPython also keeps each value that a cell has shown, in `Out`. Neither `del`, `gc.collect()` nor \
`torch.cuda.empty_cache()` releases these, so after one out-of-memory error even a small batch may fail.

`gpuwhy.memory()` reports it, as a warning from 32 MiB on; so does a watched cell that runs out of memory. \
`gpuwhy.free_memory()` releases both, and leaves your variables alone. Where only variables hold memory, this finding \
is information."""

NOTABLE = 32 << 20
MOST_NAMED = 4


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
        text = "Release it. Your variables stay as they are."
        text += " %debug can then no longer enter that error." if parts["the last traceback"] else ""
        fix = Fix(text, edits=(Edit(None, "gpuwhy.free_memory()"),))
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
    text = "Memory is freed when every name that leads to it is gone: `del` those that you no longer need, and then "
    return Finding(
        RULE.id, "info", "measured", summary, evidence, fix=Fix(f"{text}call gpuwhy.free_memory()."), data=data
    )


RULE = Rule("notebook-holds-memory", "An old traceback or output holds GPU memory", DOC, check)
