"""GPU time by kind, operator, line and module, with the rate that the products reach."""

from __future__ import annotations

from typing import Callable, Hashable, Iterable, Sequence, TypeVar

from gpuwhy.facts.kernels import PRODUCTS, GpuWork, Operator, seconds_of
from gpuwhy.facts.machine import Gpu
from gpuwhy.knowledge.peaks import peak_flops
from gpuwhy.report import GpuShare

Key = TypeVar("Key", bound=Hashable)

MOST = 0.5  # of a group's time: a trait or a rate of less is not given as the group's
BOOST = 1.15  # consumer GPUs run above their stated clock


def shares_by(work: GpuWork, gpu: Gpu | None, key: Callable[[Operator], Hashable]) -> list[GpuShare]:
    """The largest first. Operators whose key is None are left out."""
    groups = _grouped((one for one in work.operators if one.seconds), key)
    return [share_of(work, gpu, group) for name, group in groups.items() if name is not None]


def share_of(work: GpuWork, gpu: Gpu | None, group: Sequence[Operator]) -> GpuShare:
    """A group is described by its costliest operator, line and module."""
    rate, peak = rates(group, gpu)
    of_line = next(iter(_grouped(group, lambda one: (one.location, one.module)).values()))
    top = next(iter(_grouped(group, lambda one: (one.name, one.shapes)).values()))[0]
    return GpuShare(
        top.name,
        round(work.share(group) or 0.0, 4),
        next(iter(_grouped(group, lambda one: one.kind))),
        of_line[0].location,
        of_line[0].module,
        top.shapes or None,
        usual(group, lambda one: one.arithmetic),
        rate,
        peak,
    )


def usual(group: Sequence[Operator], key: Callable[[Operator], Key]) -> Key | None:
    """The value that most of the time has, or most of the FLOPs where nothing was timed."""
    name, largest = next(iter(_grouped(group, key).items()), (None, []))
    return name if _weight(largest) > MOST * _weight(group) else None


def rates(group: Sequence[Operator], gpu: Gpu | None) -> tuple[float | None, float | None]:
    """The TFLOP/s of its products in their usual type, and this GPU's peak for that."""
    products = [one for one in group if one.kind in PRODUCTS and one.seconds]
    arithmetic = usual(products, lambda one: one.arithmetic)
    alike = [one for one in products if one.arithmetic == arithmetic]
    counted = [one for one in alike if one.flops]
    if seconds_of(products) <= MOST * seconds_of(group) or not arithmetic:
        return None, None
    is_known = seconds_of(counted) > MOST * seconds_of(alike)
    rate = sum(one.flops or 0.0 for one in counted) / seconds_of(counted) if is_known else None
    peak = gpu and (peak_flops(gpu, arithmetic) or (peak_flops(gpu, "float16") if arithmetic == "bfloat16" else None))
    unsure = arithmetic == "float32" and usual(alike, lambda one: one.tf32) is None and gpu and peak_flops(gpu, "tf32")
    if unsure or (rate and peak and rate > BOOST * peak):
        peak = None
    return (round(rate / 1e12, 3) if rate else None), (round(peak / 1e12, 1) if peak else None)


def _weight(group: Sequence[Operator]) -> float:
    return seconds_of(group) or sum(one.flops or 0.0 for one in group)


def _grouped(operators: Iterable[Operator], key: Callable[[Operator], Key]) -> dict[Key, list[Operator]]:
    groups: dict[Key, list[Operator]] = {}
    for one in operators:
        groups.setdefault(key(one), []).append(one)
    return dict(sorted(groups.items(), key=lambda item: -_weight(item[1])))
