"""Remedies for a process that takes the wrong GPU, or too many."""

from __future__ import annotations

from gpuwhy.advice.remedy import Remedy
from gpuwhy.facts import Facts
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.report import Edit
from gpuwhy.shell import set_variable, shell_of

_CHOOSE = "Let each rank choose its GPU before it makes anything on one."
_NOT_FIXED = ('Then say "cuda", never "cuda:0".',)
_SET_DEVICE = 'torch.cuda.set_device(int(os.environ["{}"]))'

ONE_RANK_PER_GPU = Remedy(
    "Start one process for each GPU, and let each choose its GPU before it makes anything on one.",
    edits=(Edit(None, _SET_DEVICE.format("LOCAL_RANK")),),
    cautions=_NOT_FIXED,
)
LOAD_ONTO_CPU = Remedy(
    "The checkpoint remembers the GPU that it was saved from: load it onto the CPU, then move the model.",
    edits=(Edit(None, 'torch.load(path, map_location="cpu")'),),
)


def valid_index(count: int | None, alone: bool) -> Remedy:
    """`count` is the number of visible GPUs. A job that is not known to run `alone` may have a launcher."""
    valid = "cuda:0" if count == 1 else f"cuda:0 to cuda:{count - 1}" if count else "a number below device_count()"
    return Remedy(
        f"Use {valid}.",
        commands=() if count else ('python -c "import torch; print(torch.cuda.device_count())"',),
        cautions=() if alone else ("Under a launcher, start no more processes than there are GPUs.",),
        alternatives=() if alone else ("The launchers' options are --nproc_per_node, --num_processes and devices=.",),
    )


def one_gpu_for_trainer(facts: Facts, count: int | None) -> Remedy:
    """A scheduler's own choice of GPUs must not be overwritten, and any other GPU may be someone else's."""
    setting = facts.launch.variables.get(VISIBLE_DEVICES)
    first = setting.value.split(",")[0].strip() if setting else "0"
    action = "Show the job one GPU."
    commands: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()
    if setting and setting.origin == "script":
        edits = (Edit(setting.location, f'os.environ["{VISIBLE_DEVICES}"] = "{first}"'),)
    elif facts.machine.slurm:
        action = "Ask Slurm for one GPU."
    else:
        commands = (set_variable(VISIBLE_DEVICES, first, shell_of(facts.machine)),)
    return Remedy(
        action,
        edits=edits,
        commands=commands,
        cautions=(f"To use them all, start it with `torchrun --nproc_per_node={count or 'gpu'}` instead.",),
        alternatives=("On one GPU the batch shrinks to per_device_train_batch_size.",),
    )


def spread_ranks(facts: Facts, ranks: int, visible: int | None, local_rank: str | None) -> Remedy:
    """For a node with so many ranks, each of which sees so many GPUs."""
    if visible is None:
        return ONE_RANK_PER_GPU
    if visible >= ranks and local_rank:
        return Remedy(_CHOOSE, edits=(Edit(None, _SET_DEVICE.format(local_rank)),), cautions=_NOT_FIXED)
    if visible >= ranks:
        return Remedy(_CHOOSE, edits=(Edit(None, "torch.cuda.set_device(rank_on_node)"),), cautions=_NOT_FIXED)
    fewer = f"Start only {visible} {'process' if visible == 1 else 'processes'} on each node."
    setting = facts.launch.variables.get(VISIBLE_DEVICES)
    if facts.machine.slurm or (setting and setting.origin == "scheduler"):
        return Remedy(f"Ask Slurm for a GPU for each rank: `--gpus-per-node={ranks}`.", alternatives=(fewer,))
    if setting and len(facts.machine.nvidia) >= ranks:
        where = f" at {setting.location}" if setting.location else ""
        action = f"{VISIBLE_DEVICES}={setting.value}{where} hides the other GPUs: list {ranks} there."
        return Remedy(action, alternatives=(fewer,))
    return Remedy(fewer, cautions=("To keep the total batch, raise each rank's, or accumulate gradients.",))
