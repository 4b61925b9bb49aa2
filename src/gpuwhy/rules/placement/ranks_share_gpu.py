from __future__ import annotations

from gpuwhy.advice.own_code import fix_for
from gpuwhy.advice.placement import gpu_choice
from gpuwhy.facts import Facts
from gpuwhy.facts.ranks import Group, Rank
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.report import Finding, Fix
from gpuwhy.rules import rank_words
from gpuwhy.rules.rule import Rule
from gpuwhy.units import counted

DOC = """\
Several ranks compute on the same GPU, which is slow, and which NCCL refuses. Call
`torch.cuda.set_device(local_rank)` first in each, and start no more processes on a node than it has GPUs."""


def refusal(identifier: str, symptom: Symptom, fix: Fix) -> Finding:
    summary = "NCCL refused to start, because two ranks are on the same GPU."
    return Finding(identifier, "error", "measured", summary, (symptom.quote,), symptom.location, fix, key_evidence=0)


def check(facts: Facts) -> Finding | None:
    group, symptom = facts.group, facts.symptom("invalid-ordinal")
    if not group or not facts.job:
        return None
    if symptom and symptom.details.get("duplicate"):
        return refusal(RULE.id, symptom, _fix(facts, group, group.rank(facts.job.rank).host))
    sharing = next(iter(group.piles), None)
    if not sharing:
        return None
    if not group.joined and (_visible(facts) or 0) <= len(facts.job.gpus):
        return None
    numbers, model = [rank.number for rank in sharing], next(iter(facts.job.models), None)
    who = f"{rank_words.named(numbers).capitalize()} on node {sharing[0].host}"
    return Finding(
        RULE.id,
        "warning",
        "measured",
        f"{who} compute on the same GPU{_gpu(sharing[0])}.",
        tuple(_evidence(facts, group, sharing[0].host)),
        model.device_chosen_at if model else None,
        _fix(facts, group, sharing[0].host),
        {"ranks": numbers, "host": sharing[0].host},
    )


def _gpu(rank: Rank) -> str:
    gpu = rank.gpu
    index = f", GPU {gpu.index} in nvidia-smi" if gpu and gpu.index is not None else ""
    return f" ({gpu.name}{index})" if gpu else ""


def _visible(facts: Facts) -> int | None:
    return facts.install.torch.device_count if facts.install.torch else None


def _ranks_on(group: Group, host: str) -> int:
    return sum(rank.host == host for rank in group.ranks)


def _evidence(facts: Facts, group: Group, host: str) -> list[str]:
    visible, others = _visible(facts), len(group.piles) - 1
    lines = (
        [f"The node runs {_ranks_on(group, host)} ranks, and each sees {counted(visible, 'GPU')}."] if visible else []
    )
    return lines + ([f"The same holds for {counted(others, 'other GPU')}."] if others else [])


def _fix(facts: Facts, group: Group, host: str) -> Fix:
    return fix_for(
        facts, gpu_choice.spread_ranks(facts, max(2, _ranks_on(group, host)), _visible(facts), group.local_rank)
    )


RULE = Rule("ranks-share-gpu", "Several ranks compute on one GPU", DOC, check, explains=("gpu-shared", "gpu-bound"))
