"""How to switch off a debugging mode, going by what switched it on."""

from __future__ import annotations

from dataclasses import replace

from gpuwhy import frameworks
from gpuwhy.advice.remedy import Remedy, Setting
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job, Switch
from gpuwhy.shell import shell_of, unset_variable


def switch_off(facts: Facts, job: Job, switch: Switch, gain: float | None) -> Remedy:
    if switch.name == "profiler":
        return Remedy("Remove it, or give it a schedule, so that it records only a few steps.")
    return replace(_where_it_is_set(facts, job, switch), gain=gain, tune_options=())


def _where_it_is_set(facts: Facts, job: Job, switch: Switch) -> Remedy:
    edit = frameworks.named(job.framework).anomaly_switch(job) if switch.name == "anomaly" else None
    if edit:
        return Remedy("Switch it off.", (Setting("anomaly", False, job.origins.get("detect_anomaly"), edit),))
    if switch.by:
        undo = f'os.environ.pop("{switch.name}")' if switch.value else "torch.autograd.set_detect_anomaly(False)"
        return Remedy(f"{switch.by} switches it on in this line, so put `{undo}` right after it.")
    if not switch.location:
        return Remedy("Unset the variable.", commands=(unset_variable(switch.name, shell_of(facts.machine)),))
    block = (switch.location.code or "").startswith("with ")
    return Remedy("Remove this `with`, and keep its body." if block else "Delete this line.")
