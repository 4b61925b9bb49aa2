"""The part of a report that says what the GPU's time goes to."""

from __future__ import annotations

from dataclasses import replace
from typing import get_args

from gpuwhy.analyse.kernels.breakdown import rates, shares_by
from gpuwhy.facts.job import Job
from gpuwhy.facts.kernels import PRODUCTS, OperatorKind
from gpuwhy.report import Report

MOST_ROWS = 10


def with_gpu_time(report: Report, job: Job) -> Report:
    """It adds nothing where the operators were not timed."""
    work, gpu = job.work, next(iter(job.gpus), None)
    if not work or not work.seconds:
        return report
    rate, peak = rates(work.of(*PRODUCTS), gpu)
    metrics = {
        "kernel_ms": _rounded(work.kernel_seconds and work.kernel_seconds * 1000),
        "gpu_time": {kind: _rounded(work.share(work.of(kind))) for kind in get_args(OperatorKind)},
        "exposed_communication": _rounded(work.exposed_communication),
        "exposed_copies": _rounded(work.exposed_copies),
        "tflops": rate,
        "peak_tflops": peak,
    }
    operators, kinds, lines, modules = (
        tuple(shares_by(work, gpu, key)[:MOST_ROWS])
        for key in (
            lambda one: (one.name, one.kind, one.shapes, one.dtype),
            lambda one: one.kind,
            lambda one: one.location,
            lambda one: one.module,
        )
    )
    metrics = {**report.metrics, **metrics}
    return replace(report, metrics=metrics, operators=operators, gpu_kinds=kinds, gpu_lines=lines, gpu_modules=modules)


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)
