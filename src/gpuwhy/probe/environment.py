"""The variables that decide where and how a job runs, and which of its lines set them. No others are recorded."""

from __future__ import annotations

import os
import sys

from .names import TASK_MARK
from .tracebacks import drop_wrapper_frame, hide_frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any, Callable

    Trail = list[tuple[CodeType, int, str]]  # code, line and module of each frame, innermost first

# fmt: off
NAMES = frozenset({
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES",
    "ACCELERATE_USE_CPU", "ACCELERATE_TORCH_DEVICE", "LD_LIBRARY_PATH",
    "CUDA_LAUNCH_BLOCKING", "PYTORCH_NO_CUDA_MEMORY_CACHING", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF",
    "PYTORCH_NVML_BASED_CUDA_CHECK", "OMP_NUM_THREADS", "MKL_NUM_THREADS",
    "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE",
    "NVIDIA_TF32_OVERRIDE", "CUBLAS_WORKSPACE_CONFIG", "TORCH_DISTRIBUTED_DEBUG", "TORCH_COMPILE_DISABLE",
    "NCCL_P2P_DISABLE", "NCCL_IB_DISABLE", "NCCL_SHM_DISABLE", "NCCL_SOCKET_IFNAME", "NCCL_ALGO", "NCCL_PROTO",
    "SLURM_JOB_ID", "SLURM_JOB_END_TIME", "SLURM_CPUS_PER_TASK", "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU",
    "SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURMD_NODENAME",
    "SLURM_LOCALID",
})
# fmt: on
MOST_CHANGES = 100


def snapshot() -> dict[str, str]:
    return {name: os.environ[name] for name in sorted(NAMES) if name in os.environ}


def number_in(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None


def task_mark() -> str | None:
    """For one of several tasks of a Slurm step."""
    if (number_in("SLURM_STEP_NUM_TASKS") or 0) < 2:
        return None
    step = ".".join(str(number_in(f"SLURM_{name}") or 0) for name in ("JOB_ID", "STEP_ID", "RESTART_COUNT"))
    return TASK_MARK.format(step, number_in("SLURM_PROCID"))


def trail(frame: FrameType | None) -> Trail:
    frames = []
    while frame:
        frames.append((frame.f_code, frame.f_lineno or 0, str(frame.f_globals.get("__name__"))))
        frame = frame.f_back
    return frames


class Environment:
    """Notes each assignment from start-up on, and hands them over once there is a journal."""

    def __init__(self) -> None:
        self._changes: list[tuple[str, str, Trail]] = []
        self._listener: Callable[[str, str, Trail], None] | None = None
        self._original = original = type(os.environ).__setitem__

        def __setitem__(environ: Any, name: Any, value: Any) -> None:
            changed = isinstance(name, str) and name in NAMES and environ.get(name) != value
            try:
                original(environ, name, value)
            except BaseException as error:
                drop_wrapper_frame(error)
                raise
            if changed and len(self._changes) < MOST_CHANGES:
                self._changes.append((name, value, trail(sys._getframe(1))))
                if self._listener:
                    self._listener(*self._changes[-1])

        type(os.environ).__setitem__ = hide_frames(__setitem__)  # type: ignore[method-assign]

    def listen(self, listener: Callable[[str, str, Trail], None]) -> None:
        self._listener = listener
        for change in self._changes:
            listener(*change)

    def close(self) -> None:
        type(os.environ).__setitem__ = self._original  # type: ignore[method-assign]
