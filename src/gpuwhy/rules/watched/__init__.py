"""The rules that can judge a job from outside. Those about lines read py-spy's samples in place of a probe's."""

from __future__ import annotations

from dataclasses import replace

from gpuwhy.rules import RULES as EVERY
from gpuwhy.rules.watched import lines, off_gpu

_VARIANTS = {"model-on-cpu": off_gpu.check, **lines.CHECKS}
RULES = (
    *(replace(EVERY[name], check=check) for name, check in _VARIANTS.items()),
    *(EVERY[name] for name in ("memory-spill", "gpu-throttled", "gpu-shared", "gpu-starved", "idle-holds-memory")),
)
