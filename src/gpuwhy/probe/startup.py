"""What the job's PyTorch is, and the moment at which CUDA reads the environment."""

from __future__ import annotations

import os
import time
from typing import Any, Callable

from . import environment, private, system
from .gpu import Gpu
from .journal import Journal
from .patches import Patches
from .stacks import Stacks
from .timing.sync_calls import compiler_in_use


class Startup:
    def __init__(self, torch: Any, journal: Journal, stacks: Stacks, gpu: Gpu, on_start: Callable[[], None]) -> None:
        self._on_start = on_start
        self._torch, self._journal, self._stacks, self._gpu = torch, journal, stacks, gpu
        self._taps = Patches(journal)
        self._asked = self._started = False
        self._available: bool | None = None
        self._settings: dict[str, Any] = {}
        self._switches: set[tuple[str, int]] = set()

    def watch(self, patches: Patches) -> None:
        torch = self._torch
        self._journal.add(
            "torch",
            time=time.time(),
            version=str(torch.__version__),
            cuda=torch.version.cuda,
            hip=getattr(torch.version, "hip", None),
        )
        self._note_unseen_start()
        if not self._started:
            self._taps.compiling = patches.compiling
            self._journal.guarded("start-up", self._await_start)()
        patches.observe(torch, "set_anomaly_enabled", before=self._anomaly)
        patches.observe(torch, "set_num_threads", before=lambda args, kwargs: self._switch("threads"))
        patches.observe(
            torch.autograd.profiler.profile, "__init__", before=lambda args, kwargs: self._switch("profiler")
        )

    def _ask(self, path: str) -> Any:
        return self._journal.guarded("start-up", private.call)(self._torch, path)

    def _await_start(self) -> None:
        cuda = self._torch.cuda
        # torch.compile knows `is_available` by identity, so tap what it calls first, where there is such a thing.
        asking = "_nvml_based_avail" if hasattr(cuda, "_nvml_based_avail") else "is_available"
        self._taps.observe(cuda, asking, before=self._asking)
        private.find(self._torch, "cuda._lazy_init")
        self._taps.observe(cuda, "_lazy_init", before=self._before_start, after=self._after_start)

    def _note_unseen_start(self) -> None:
        """CUDA may have started before the watch did, or by a way that has no tap."""
        if not self._asked and self._torch.cuda.is_initialized():
            self._asked = True
            self._journal.add("driver", stack=None, variables=environment.snapshot())
        self._after_start((), None)

    def _asking(self, args: object, kwargs: object) -> None:
        # With this variable set, torch counts the GPUs through NVML and leaves CUDA alone.
        if not self._asked and os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") != "1":
            self._before_start(args, kwargs)

    def _note_answer(self) -> None:
        """Once the job has started the driver, asking again changes nothing."""
        if self._asked and self._available is None and not self._started:
            self._available = bool(self._torch.cuda.is_available())
            self._journal.add("available", value=self._available)

    def _before_start(self, args: object, kwargs: object) -> None:
        if not self._asked:
            self._asked = True
            self._journal.add("driver", stack=self._stacks.here(), variables=environment.snapshot())

    def _after_start(self, args: object, result: object) -> None:
        if not self._started and self._torch.cuda.is_initialized():
            self._started = True
            self._taps.undo()  # optimizers call these in every step
            self._journal.add("cuda", time=time.time(), count=self._torch.cuda.device_count())
            self._note_architectures()
            self._journal.guarded("memory", self._on_start)()

    def _note_architectures(self) -> None:
        """Only once the job has turned to CUDA itself: after this question no forked process can use CUDA."""
        version = self._torch.version
        flags = self._ask("_C._cuda_getArchFlags") if version.cuda or version.hip else None
        self._journal.add("architectures", of=flags and flags.split())

    def _anomaly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if args[0] if args else kwargs.get("enabled"):
            self._switch("anomaly")

    def _switch(self, name: str) -> None:
        key = (name, self._stacks.here())
        if key not in self._switches and len(self._switches) < 50:
            self._switches.add(key)
            self._journal.add("switch", name=name, stack=key[1])

    def note_settings(self, autocast: str | None) -> None:
        """Call from the job's thread during a step, since some of these belong to a thread or a block."""
        self._note_unseen_start()
        self._note_answer()
        torch = self._torch
        settings = {
            "threads": torch.get_num_threads(),
            "cpus": system.allowed_cpus(),
            "anomaly": torch.is_anomaly_enabled(),
            "profiler": self._ask("autograd._profiler_enabled"),
            "autocast": bool(autocast),
            "autocast_dtype": autocast,
            "benchmark": torch.backends.cudnn.benchmark,
            "tf32": _uses_tf32(torch),
            "compiled": compiler_in_use(),
        }
        if settings != self._settings:
            self._settings = settings
            self._journal.add("settings", **settings, variables=environment.snapshot())

    def finish(self, stepped: bool) -> None:
        """Ask why CUDA is not available, which is harmless once the job has been told that it is not."""
        self._taps.undo()
        self._note_unseen_start()
        self._note_answer()
        torch = self._torch
        if self._started and self._gpu.device is None and not self._gpu.broken and torch.cuda.is_initialized():
            used = [index for index in range(torch.cuda.device_count()) if torch.cuda.max_memory_reserved(index)]
            for index in used:
                self._gpu.describe(index)
        if not torch.version.cuda and stepped:
            mps, xpu = getattr(torch.backends, "mps", None), getattr(torch.version, "xpu", None) and torch.xpu
            self._journal.add("backends", mps=mps and mps.is_available(), xpu=xpu and xpu.is_available())
        if self._asked and self._available is False and torch.version.cuda:
            self._note_architectures()
            try:
                torch.cuda.init()
            except Exception as error:
                self._journal.add("refusal", text=f"{type(error).__name__}: {error}"[:2000])


def _uses_tf32(torch: Any) -> bool | None:
    """torch refuses the older question once the newer setting has been used."""
    try:
        return bool(torch.backends.cuda.matmul.allow_tf32)
    except RuntimeError:
        return None
