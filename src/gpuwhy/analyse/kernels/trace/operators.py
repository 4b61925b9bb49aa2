"""Charges each kernel of the window to the operator that launched it."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field, replace
from typing import Mapping, Sequence

from gpuwhy.analyse.kernels.kinds import has_trait, kind_of
from gpuwhy.analyse.kernels.trace.arguments import dtype_in, flops_in, shapes_in
from gpuwhy.analyse.kernels.trace.launches import Launch, Site
from gpuwhy.analyse.kernels.trace.stacks import LONGEST_NAME
from gpuwhy.analyse.kernels.trace.window import Activity, Window
from gpuwhy.analyse.kernels.work import work_of
from gpuwhy.facts.kernels import PRODUCTS, GpuWork, Operator, OperatorKind
from gpuwhy.parse.trace.events import KERNEL, Label
from gpuwhy.parse.trace.spans import Spans
from gpuwhy.prose import clipped

_UNKNOWN = Site()
_EVERYWHERE = (float("-inf"), float("inf"))


@dataclass
class _Total:
    site: Site
    kernels: dict[str, float] = field(default_factory=lambda: collections.defaultdict(float))
    calls: int = 0
    instance: float | None = None


def work_in(
    gpu: Spans, labels: Sequence[Label], launches: Mapping[int, Launch], window: Window, activity: Activity, tf32: bool
) -> GpuWork:
    """`tf32` says whether this GPU has it."""
    totals: dict[tuple[int, OperatorKind, str], _Total] = {}
    first, last = window.host or _EVERYWHERE
    for start, negated, index, correlation, _ in gpu:
        label, launch = labels[index], launches.get(correlation)
        if label.category != KERNEL:
            continue
        if not (first <= launch.start <= last if launch and window.steps else window.start <= start <= window.end):
            continue
        site = launch.site if launch else _UNKNOWN
        operator = site.operator.name if site.operator else None
        kind = kind_of(operator, label.name)
        is_named = operator is not None and _names_its_work(operator, kind)
        key = (id(site), kind, operator if operator and is_named else label.name)
        total = totals.get(key) or totals.setdefault(key, _Total(site))
        total.kernels[label.name] -= negated
        instance = launch.instance if launch and is_named else start
        total.calls += instance != total.instance
        total.instance = instance
    steps = window.steps or 1
    kernels, computing = (one.within(window.start, window.end) for one in (activity.kernels, activity.computing))
    copies = activity.anything.within(window.start, window.end) - kernels
    times = [item for total in totals.values() for item in total.kernels.items()]
    return replace(
        work_of((_operator(name, kind, total, tf32) for (_, kind, name), total in totals.items()), steps),
        kernel_seconds=kernels / 1e6,
        exposed_communication=max(0.0, kernels - computing) / window.length,
        exposed_copies=max(0.0, copies) / window.length,
        transposing=sum(time for name, time in times if has_trait(name, "transposes")) / 1e6 / steps,
    )


def _names_its_work(operator: str, kind: OperatorKind) -> bool:
    """Otherwise its kernel's name says more."""
    if kind == "communication":
        return operator.startswith("nccl:")
    return operator.startswith("aten::") or kind_of(operator) != "other"


def _operator(name: str, kind: OperatorKind, total: _Total, has_tf32: bool) -> Operator:
    site, label = total.site, total.site.operator
    label = label if label and label.name == name else None
    kernel = max(total.kernels, key=lambda one: (kind_of(None, one) == kind, total.kernels[one]))
    dtype = (label and dtype_in(label)) or (_dtype_of(kernel) if kind in PRODUCTS else None)
    flops = flops_in(label) if label and kind == kind_of(name) else None
    return Operator(
        clipped(name, LONGEST_NAME),
        "optimizer" if site.optimizer and kind not in (*PRODUCTS, "communication") else kind,
        total.calls,
        sum(total.kernels.values()) / 1e6,
        site.place.location,
        site.place.module,
        site.backward,
        site.recomputed,
        shapes_in(label) if label else (),
        dtype,
        _uses_tf32(kernel, has_tf32) if kind in PRODUCTS and dtype == "float32" else None,
        flops and flops * total.calls,
        kernel=clipped(kernel, LONGEST_NAME),
    )


def _dtype_of(kernel: str) -> str | None:
    return next((dtype for dtype in ("bfloat16", "float16", "float32") if has_trait(kernel, dtype)), None)


def _uses_tf32(kernel: str, has_tf32: bool) -> bool | None:
    if has_tf32 and has_trait(kernel, "tf32"):
        return True
    return False if not has_tf32 or has_trait(kernel, "plain_float32") else None
