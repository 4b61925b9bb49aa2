"""How active a GPU's units are, from NVML's GPU Performance Monitoring. Hopper and later have it."""

from __future__ import annotations

import time
from typing import Any

import pynvml

from gpuwhy.collect import nvml

METRICS = {"sm": 2, "tensor": 5, "memory": 10}  # NVML_GPM_METRIC_SM_UTIL, _ANY_TENSOR_UTIL and _DRAM_BW_UTIL
SHORTEST = 0.1  # seconds between two samples, as NVML asks


class Activity:
    def __init__(self, handle: Any) -> None:
        support = nvml.query("GpmQueryDeviceSupport", handle)
        supported = bool(support and support.isSupportedDevice)
        self._handle, self._samples = handle, [nvml.query("GpmSampleAlloc") for _ in range(2 * supported)]
        self._taken: float | None = None

    def read(self) -> dict[str, float]:
        """Shares from 0 to 1, since the reading before. Empty if they are not known."""
        now, before = time.monotonic(), self._taken
        if not self._samples or None in self._samples or (before is not None and now - before < SHORTEST):
            return {}
        self._samples.reverse()
        self._taken = None if nvml.query("GpmSampleGet", self._handle, self._samples[1]) is None else now
        if before is None or self._taken is None:
            return {}
        asked = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, len(METRICS), *self._samples)
        for metric, number in zip(asked.metrics, METRICS.values()):
            metric.metricId = number
        answer = nvml.query("GpmMetricsGet", asked)
        return {
            name: round(metric.value / 100, 3)
            for name, metric in zip(METRICS, answer.metrics if answer else ())
            if metric.nvmlReturn == pynvml.NVML_SUCCESS and 0 <= metric.value <= 100
        }
