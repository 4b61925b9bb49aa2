from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.report import Edit, Finding, Fix
from gpuwhy.rules.rule import Rule
from gpuwhy.shell import set_variable, shell_of

DOC = """\
Started with plain `python` on a machine with several GPUs, Transformers' Trainer takes them all through
`nn.DataParallel`, and multiplies the batch size by their number. One process then drives every GPU, which is slower
than one process for each, and changes the training that the arguments describe.

Show the job one GPU with `CUDA_VISIBLE_DEVICES`, set before CUDA starts, or use them all with `torchrun` or
`accelerate launch`. A job that asks for DataParallel or DDP itself is not reported."""


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("data-parallel")
    if not symptom or symptom.details.get("by") != "trainer" or facts.symptom("gpu-out-of-memory"):
        return None
    count = symptom.details.get("gpus")
    gpus = f"all {count} GPUs" if count else "every visible GPU"
    # A scheduler's own choice of GPUs must not be overwritten.
    setting = facts.launch.variables.get(VISIBLE_DEVICES)
    first = setting.value.split(",")[0].strip() if setting else "0"  # any other GPU may be someone else's
    in_script = setting and setting.origin == "script"
    commands = (
        () if facts.machine.slurm or in_script else (set_variable(VISIBLE_DEVICES, first, shell_of(facts.machine)),)
    )
    edits = (Edit(setting.location, f'os.environ["{VISIBLE_DEVICES}"] = "{first}"'),) if setting and in_script else ()
    one_gpu = "ask Slurm for one" if facts.machine.slurm else f"set {VISIBLE_DEVICES} before Python starts"
    return Finding(
        RULE.id,
        "warning",
        "measured",
        f"Trainer took {gpus} through DataParallel, which multiplies the batch size by their number.",
        (symptom.quote,),
        symptom.location,
        Fix(
            f"For one GPU, {one_gpu}; the batch then shrinks to per_device_train_batch_size. To use them all well, "
            f"start the same script with `torchrun --nproc_per_node={count or 'gpu'}` in place of `python`.",
            commands,
            edits,
        ),
    )


RULE = Rule("implicit-data-parallel", "Trainer quietly takes every GPU", DOC, check)
