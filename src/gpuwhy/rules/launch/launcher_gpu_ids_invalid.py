from __future__ import annotations

from gpuwhy.derive.access import nothing_to_install_for
from gpuwhy.derive.gpus import job_used_gpu, other_backend
from gpuwhy.facts import Facts
from gpuwhy.facts.launch import VISIBLE_DEVICES, Setting
from gpuwhy.knowledge.visibility import intended, read_mask
from gpuwhy.report import Edit, Finding, Fix, Severity
from gpuwhy.rules.launch.wording import shown, why
from gpuwhy.rules.rule import NO_GPU_EFFECTS, Rule

DOC = """\
`accelerate launch` copies `gpu_ids` into CUDA_VISIBLE_DEVICES unchecked, so `[all]` hides every GPU, while plain \
`python` works. Write `gpu_ids: all`, or a quoted list such as `'0,1'`. `gpuwhy fix` makes the edit."""


def check(facts: Facts) -> Finding | None:
    setting, accelerate = _setting(facts), facts.launch.accelerate
    if setting is None or setting.value == "all":
        return None
    source = "--gpu_ids" if setting.origin == "launcher-flag" else "Accelerate's gpu_ids"
    evidence = (f"The config is {accelerate.config_file}.",) if accelerate and accelerate.config_file else ()
    evidence = () if setting.origin == "launcher-flag" else evidence
    if accelerate and not accelerate.gpu_ids_is_text:
        summary = f"{source} is {shown(setting.value)}, which crashes `accelerate launch`."
        reason = "YAML reads it as a list or a number, and the launcher wants text."
        return Finding(
            RULE.id, "error", "measured", summary, (reason, *evidence), setting.location, _fix(facts, setting)
        )
    mask = read_mask(setting.value, facts.machine)
    if not (mask.hides_all or mask.is_mistake) or nothing_to_install_for(facts) or other_backend(facts):
        return None
    if mask.hides_all and job_used_gpu(facts):  # the script set the variable again
        return None
    effect = "hides every GPU from the job" if mask.hides_all else "gives the job fewer GPUs than it lists"
    summary = f"{source} is {shown(setting.value)}, so `accelerate launch` {effect}."
    reason = f"The launcher copies it into {VISIBLE_DEVICES}. {why(mask, facts.machine)}"
    severity: Severity = "error" if mask.hides_all else "warning"
    return Finding(RULE.id, severity, "measured", summary, (reason, *evidence), setting.location, _fix(facts, setting))


def repaired(facts: Facts, setting: Setting) -> str:
    """What to write, in YAML."""
    value = _meant(facts, setting)
    in_json = bool(setting.location and setting.location.file.endswith(".json"))
    return f'"{value}"' if in_json else value if value == "all" else f"'{value}'"


def _meant(facts: Facts, setting: Setting) -> str:
    value = intended(setting.value, facts.machine)
    accelerate = facts.launch.accelerate
    too_few = accelerate and accelerate.multi_gpu and "," not in (value or "")  # the launcher refuses that
    miscounted = read_mask(setting.value.strip("[]() '\""), facts.machine).flaw == "out-of-range"
    return "all" if not value or too_few or miscounted else value


def _setting(facts: Facts) -> Setting | None:
    if facts.launch.accelerate:
        return facts.launch.accelerate.gpu_ids
    setting = facts.launch.variables.get(VISIBLE_DEVICES)
    return setting if setting and setting.origin in ("launcher-config", "launcher-flag") else None


def _fix(facts: Facts, setting: Setting) -> Fix:
    flag = f"--gpu_ids {_meant(facts, setting)}"
    if setting.origin == "launcher-flag":
        return Fix(f"Pass `{flag}` instead.")
    accelerate = facts.launch.accelerate
    text = f"Change the entry, or pass `{flag}` to `accelerate launch`."
    if not (accelerate and accelerate.config_file):
        text += " The default config is ~/.cache/huggingface/accelerate/default_config.yaml."
    key = '"gpu_ids"' if setting.location and setting.location.file.endswith(".json") else "gpu_ids"
    edit = Edit(setting.location, f"{key}: {repaired(facts, setting)}")
    return Fix(text, edits=(edit,), alternatives=("GPUs are numbered from 0, and `all` takes every one.",))


RULE = Rule("launcher-gpu-ids-invalid", "Accelerate's gpu_ids names no GPU", DOC, check, NO_GPU_EFFECTS, ("gpu-ids",))
