from __future__ import annotations

from gpuwhy import shell
from gpuwhy.derive.access import nothing_to_install_for
from gpuwhy.derive.gpus import job_used_gpu, other_backend
from gpuwhy.facts import Facts
from gpuwhy.report import Edit, Finding, Fix
from gpuwhy.rules.rule import NO_GPU_EFFECTS, Rule

DOC = """\
Accelerate, and so Transformers' Trainer, is told to use the CPU: by `use_cpu: true`, `--cpu`, ACCELERATE_USE_CPU or \
ACCELERATE_TORCH_DEVICE. Remove the setting; `gpuwhy fix` edits the config."""

TRUE = ("true", "1", "yes", "y", "t", "on")
FORCING = {"ACCELERATE_USE_CPU": TRUE, "ACCELERATE_TORCH_DEVICE": ("cpu",)}


def check(facts: Facts) -> Finding | None:
    if (nothing_to_install_for(facts) and not other_backend(facts)) or job_used_gpu(facts):
        return None
    accelerate = facts.launch.accelerate
    setting = accelerate.use_cpu if accelerate else None
    if accelerate and setting and setting.value.lower() in TRUE:
        if setting.origin == "launcher-flag":
            summary = "`accelerate launch` was given --cpu, so the job stays off the GPU."
            return Finding(RULE.id, "warning", "measured", summary, fix=Fix("Unless you meant that, drop --cpu."))
        summary = "Accelerate's config says use_cpu: true, so `accelerate launch` trains on the CPU."
        evidence = (f"The config is {accelerate.config_file}.",) if accelerate.config_file else ()
        key = '"use_cpu"' if (accelerate.config_file or "").endswith(".json") else "use_cpu"
        text = "Change the entry." if accelerate.config_file else "Change the entry, or run `accelerate config` again."
        if accelerate.multi_cpu:
            text += " Also change distributed_type from MULTI_CPU to 'NO', and num_processes to 1."
        fix = Fix(text, edits=(Edit(setting.location, f"{key}: false"),))
        return Finding(RULE.id, "error", "measured", summary, evidence, setting.location, fix)
    return _by_variable(facts)


def _by_variable(facts: Facts) -> Finding | None:
    for name, values in FORCING.items():
        setting = facts.launch.variables.get(name)
        if setting and setting.value.lower() in values:
            summary = f"{name} is {setting.value}, so Accelerate and the Trainer stay on the CPU."
            command = shell.unset_variable(name, shell.shell_of(facts.machine))
            fix = (
                Fix("Delete the line.")
                if setting.origin == "script"
                else Fix("Remove it, also where it is set.", (command,))
            )
            return Finding(RULE.id, "error", "measured", summary, (), setting.location, fix)
    return None


RULE = Rule("launcher-forces-cpu", "Accelerate is told to use the CPU", DOC, check, NO_GPU_EFFECTS, ("use-cpu",))
