from __future__ import annotations

from gpuwhy.derive.access import nothing_to_install_for
from gpuwhy.facts import Facts
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.knowledge.visibility import intended, read_mask
from gpuwhy.location import Location
from gpuwhy.report import Edit, Finding, Fix
from gpuwhy.rules.launch.wording import shown
from gpuwhy.rules.rule import Rule

DOC = """\
CUDA reads CUDA_VISIBLE_DEVICES once, when it starts, and even `torch.cuda.is_available()` starts it. Set the \
variable before every import, or in the shell. In a notebook, restart the kernel."""


def check(facts: Facts) -> Finding | None:
    late = facts.launch.late
    if late is None or nothing_to_install_for(facts) or _changes_nothing(facts, late.setting.value):
        return None
    setting, started = late.setting, late.cuda_started_at
    read = facts.launch.variables.get(VISIBLE_DEVICES)
    evidence = [f"CUDA had started at {started}" + (f": `{started.code}`" if started.code else ".")] if started else []
    evidence.append(f"It goes on using the earlier value, {shown(read.value)}." if read else "Every GPU stays visible.")
    value = setting.value
    if read_mask(value, facts.machine).is_mistake:
        value = intended(value, facts.machine) or "0"
        evidence.append(f"Set in time, {shown(setting.value)} would not have named a GPU here either.")
    top = Location(setting.location.file, 1) if setting.location else None
    fix = Fix(
        "Move it to the top of the script, before every other import.",
        edits=(Edit(top, f'import os; os.environ["{VISIBLE_DEVICES}"] = "{value}"'),),
    )
    summary = f"{VISIBLE_DEVICES} is set to {shown(setting.value)} after CUDA has started, so it has no effect."
    data = {"cuda_started_at": {"file": started.file, "line": started.line}} if started else {}
    return Finding(RULE.id, "warning", "measured", summary, tuple(evidence), setting.location, fix, data)


def _changes_nothing(facts: Facts, value: str) -> bool:
    read, count = facts.launch.variables.get(VISIBLE_DEVICES), facts.machine.gpu_count
    selected = read_mask(value, facts.machine).selected
    if read:
        return selected == read_mask(read.value, facts.machine).selected
    return bool(count) and selected == tuple(map(str, range(count or 0)))


RULE = Rule("visible-devices-set-late", f"{VISIBLE_DEVICES} is set after CUDA has read it", DOC, check)
