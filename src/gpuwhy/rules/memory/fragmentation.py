from __future__ import annotations

import re

from gpuwhy.facts import Facts
from gpuwhy.facts.memory import OutOfMemory
from gpuwhy.report import Edit, Finding, Fix
from gpuwhy.rules.memory.account import account_for
from gpuwhy.rules.rule import Rule
from gpuwhy.shell import set_variable, shell_of
from gpuwhy.units import size

DOC = """\
The job's allocator holds enough unused memory for the request, but in pieces that live tensors keep apart.

It is reported only when at least a tenth of the GPU lies unused in this way: torch prints its hint about \
fragmentation whatever the figures are. `expandable_segments:True` (torch 2.1 and later, not on Windows) lets the \
pieces join; otherwise `max_split_size_mb` (1.10 and later) keeps large blocks whole. `empty_cache()` does not \
help: torch has already done the same before it raises."""

VARIABLE = "PYTORCH_CUDA_ALLOC_CONF"  # the only name that every version reads
_SMALLER = "lower the batch size a little, and pad inputs to a few fixed sizes."


def _setting(facts: Facts, figures: OutOfMemory) -> str | None:
    """An unknown key is an error, so only one that this torch is known to accept."""
    torch = facts.install.torch
    release = re.match(r"(\d+)\.(\d+)", torch.version or "") if torch else None
    version = (int(release[1]), int(release[2])) if release else None
    expandable = version >= (2, 1) if version and figures.expandable is None else figures.expandable
    # Only on Linux does the message list the processes.
    linux = facts.machine.system == "linux" or figures.own is not None or bool(figures.processes)
    if expandable and linux and not facts.machine.wsl:
        return "expandable_segments:True"
    return "max_split_size_mb:128" if figures.splittable or (version and version >= (1, 10)) else None


def check(facts: Facts) -> Finding | None:
    account = account_for(facts, "oom-fragmentation")
    if not account:
        return None
    setting = _setting(facts, account.figures)
    advice = f"Set {VARIABLE} before CUDA starts. If it is set already, or is not enough, {_SMALLER}"
    if setting and (facts.machine.system or "expandable" in setting):
        fix = Fix(advice, (set_variable(VARIABLE, setting, shell_of(facts.machine)),))
    elif setting:  # the shell is not known
        fix = Fix(advice, edits=(Edit(None, f'import os; os.environ["{VARIABLE}"] = "{setting}"  # the first line'),))
    else:
        fix = Fix(f"The allocator's settings for this came with torch 1.10. Upgrade, or {_SMALLER}")
    cached = size(account.figures.cached or 0)
    summary = f"Out of GPU memory through fragmentation: {cached} lies unused in the job's cache, in pieces too small."
    return account.finding("measured", summary, fix)


RULE = Rule("oom-fragmentation", "The GPU's memory is fragmented", DOC, check)
