from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.facts.launch import VISIBLE_DEVICES
from gpuwhy.facts.ranks import Group, Rank
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.report import Edit, Finding, Fix
from gpuwhy.rules import rank_words
from gpuwhy.rules.rule import Rule
from gpuwhy.units import counted

DOC = """\
Several ranks of one job compute on the same GPU. They take turns and share its memory, and NCCL refuses it outright.
Usually the script says `cuda` or `cuda:0`, which is the same GPU in every process, or more processes were started than
the node has GPUs.

Each rank must choose its GPU by its number on the node, before it makes anything on a GPU. Separate tasks that share
the only GPU they were given are not reported."""

_CHOOSE = (
    'Let each rank choose its GPU{by} before it makes anything on a GPU. Then say "cuda" or .cuda(), never a fixed '
    '"cuda:0".'
)
_SET_DEVICE = 'torch.cuda.set_device(int(os.environ["{}"]))'
ANY_REMEDY = Fix(
    f"Start no more processes on a node than it has GPUs. {_CHOOSE.format(by='')}",
    edits=(Edit(None, _SET_DEVICE.format("LOCAL_RANK")),),
)


def refusal(identifier: str, symptom: Symptom, fix: Fix) -> Finding:
    summary = "NCCL refused to start, because two ranks are on the same GPU."
    return Finding(identifier, "error", "measured", summary, (symptom.quote,), symptom.location, fix)


def check(facts: Facts) -> Finding | None:
    group, symptom = facts.group, facts.symptom("invalid-ordinal")
    if not group or not facts.job:
        return None
    if symptom and symptom.details.get("duplicate"):
        return refusal(RULE.id, symptom, _remedy(facts, group, group.rank(facts.job.rank).host))
    pile = next(iter(group.piles), None)
    if not pile:
        return None
    if not group.joined and (_visible(facts) or 0) <= len(facts.job.gpus):
        return None
    numbers, model = [rank.number for rank in pile], next(iter(facts.job.models), None)
    return Finding(
        RULE.id,
        "warning",
        "measured",
        f"{rank_words.named(numbers).capitalize()} on node {pile[0].host} compute on the same GPU{_gpu(pile[0])}.",
        tuple(_evidence(facts, group, pile[0].host)),
        model.device_chosen_at if model else None,
        _remedy(facts, group, pile[0].host),
        {"ranks": numbers, "host": pile[0].host},
    )


def _gpu(rank: Rank) -> str:
    gpu = rank.gpu
    index = f", GPU {gpu.index} in nvidia-smi" if gpu and gpu.index is not None else ""
    return f" ({gpu.name}{index})" if gpu else ""


def _visible(facts: Facts) -> int | None:
    return facts.install.torch.device_count if facts.install.torch else None


def _on(group: Group, host: str) -> int:
    return sum(rank.host == host for rank in group.ranks)


def _evidence(facts: Facts, group: Group, host: str) -> list[str]:
    visible, others = _visible(facts), len(group.piles) - 1
    lines = [f"The node runs {_on(group, host)} ranks, and each sees {counted(visible, 'card')}."] if visible else []
    return lines + ([f"The same holds for {counted(others, 'other GPU')}."] if others else [])


def _remedy(facts: Facts, group: Group, host: str) -> Fix:
    visible, ranks = _visible(facts), max(2, _on(group, host))
    if visible is None:
        return ANY_REMEDY
    if visible >= ranks and group.local_rank:
        return Fix(_CHOOSE.format(by=""), edits=(Edit(None, _SET_DEVICE.format(group.local_rank)),))
    if visible >= ranks:
        return Fix(_CHOOSE.format(by=", with torch.cuda.set_device and its number on the node,"))
    fewer = f"Start only {visible} {'process' if visible == 1 else 'processes'} on each node"
    setting = facts.launch.variables.get(VISIBLE_DEVICES)
    if facts.machine.slurm or (setting and setting.origin == "scheduler"):
        return Fix(f"{fewer}, or ask Slurm for a GPU for each: --gpus-per-node={ranks}.")
    if setting and len(facts.machine.nvidia) >= ranks:
        where = f" at {setting.location}" if setting.location else ""
        return Fix(f"{VISIBLE_DEVICES}={setting.value}{where} hides the other GPUs. List {ranks} there. Or: {fewer}.")
    return Fix(f"{fewer}: one for each GPU. To keep the total batch, raise each rank's, or accumulate gradients.")


RULE = Rule("ranks-share-gpu", "Several ranks compute on one GPU", DOC, check, explains=("gpu-shared", "gpu-bound"))
