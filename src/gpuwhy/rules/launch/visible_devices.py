"""CUDA_VISIBLE_DEVICES has a mistake in it, or a value that hides every GPU."""

from __future__ import annotations

from gpuwhy import shell
from gpuwhy.derive.access import nothing_to_install_for, withheld_by_scheduler
from gpuwhy.derive.gpus import cuda_failed, cuda_started, mask_of, other_backend
from gpuwhy.facts import Facts
from gpuwhy.facts.launch import VISIBLE_DEVICES, Setting
from gpuwhy.knowledge.visibility import Mask, intended
from gpuwhy.report import Confidence, Edit, Finding, Fix
from gpuwhy.rules.launch.launcher_gpu_ids_invalid import check as check_launcher
from gpuwhy.rules.launch.wording import shown, why
from gpuwhy.rules.rule import NO_GPU_EFFECTS, Rule
from gpuwhy.units import counted

INVALID_DOC = """\
CUDA stops reading CUDA_VISIBLE_DEVICES at the first entry that names no GPU, such as `all`, `[0]`, `"0"` with its \
quotes, or `1` with one GPU. Remove it, or give plain numbers from 0. It is a warning when some GPUs stay visible."""
EMPTY_DOC = """\
CUDA_VISIBLE_DEVICES is empty or -1, which hides every GPU. Remove it: empty is not the same as unset."""


def check_invalid(facts: Facts) -> Finding | None:
    reading = _reading(facts)
    if not reading or not reading[1].is_mistake:
        return None
    setting, mask = reading
    if mask.flaw == "out-of-range" and not mask.hides_all and facts.symptom("invalid-ordinal"):
        return None  # the job counts on more GPUs than there are, which no value of the variable fixes
    effect = "hides every GPU" if mask.hides_all else f"leaves only {counted(len(mask.selected), 'GPU')} visible"
    return Finding(
        INVALID.id,
        "error" if mask.hides_all else "warning",
        "measured",
        f"{VISIBLE_DEVICES} is {shown(setting.value)}, which {effect}.",
        (why(mask, facts.machine),),
        setting.location,
        _fix(facts, setting, intended(setting.value, facts.machine)),
    )


def check_empty(facts: Facts) -> Finding | None:
    reading = _reading(facts)
    if not reading or reading[1].is_mistake or not reading[1].hides_all:
        return None
    setting = reading[0]
    if setting.conditional and not cuda_failed(facts) and not facts.symptom("on-cpu"):
        return None
    summary = f"{VISIBLE_DEVICES} is {shown(setting.value)}, which hides every GPU."
    confidence: Confidence = "likely" if setting.conditional else "measured"
    return Finding(EMPTY.id, "error", confidence, summary, (), setting.location, _fix(facts, setting, None))


def _reading(facts: Facts) -> tuple[Setting, Mask] | None:
    setting, mask = facts.launch.variables.get(VISIBLE_DEVICES), mask_of(facts)
    if not setting or not mask or nothing_to_install_for(facts) or withheld_by_scheduler(facts) or other_backend(facts):
        return None
    reached_a_gpu = facts.symptom("gpu-out-of-memory", "no-kernel-image") and not cuda_failed(facts)
    if mask.hides_all and (cuda_started(facts) or reached_a_gpu):  # then CUDA did not read this value
        return None
    if setting.origin in ("launcher-config", "launcher-flag") and check_launcher(facts):
        return None
    return setting, mask


def _fix(facts: Facts, setting: Setting, value: str | None) -> Fix:
    slurm = facts.machine.slurm
    if slurm and slurm.job_id:
        return Fix(f"Slurm sets {VISIBLE_DEVICES} to the job's own GPUs. Remove the line that overwrites it.")
    if setting.origin == "script":
        code = f'os.environ["{VISIBLE_DEVICES}"] = "{value or 0}"'
        text = "Change the line, or delete it to use every GPU. It overwrites whatever the shell sets."
        return Fix(text, edits=(Edit(setting.location, code),))
    syntax = shell.shell_of(facts.machine)
    command = (
        shell.set_variable(VISIBLE_DEVICES, value, syntax) if value else shell.unset_variable(VISIBLE_DEVICES, syntax)
    )
    action = f"Set it to {value}" if value else "Remove the variable, so that every GPU is visible"
    if setting.location:
        source = f"It is set at {setting.location.file}:{setting.location.line}: change it there too."
    elif facts.machine.container:
        source = "Do the same where it is set: a script, the image, `docker run -e` or the Compose file."
    elif facts.machine.system == "windows":
        source = "Do the same where it is set: a script, the IDE's run settings, or Windows' environment variables."
    else:
        source = "Do the same where it is set: a script, the IDE's run settings, or your shell's profile."
    return Fix(f"{action}. {source}", (command,))


_TOPICS = ("visible-devices",)
INVALID = Rule(
    "visible-devices-invalid", f"{VISIBLE_DEVICES} names no GPU", INVALID_DOC, check_invalid, NO_GPU_EFFECTS, _TOPICS
)
EMPTY = Rule(
    "visible-devices-empty", f"{VISIBLE_DEVICES} hides every GPU", EMPTY_DOC, check_empty, NO_GPU_EFFECTS, _TOPICS
)
