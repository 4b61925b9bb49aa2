"""Records what the job's PyTorch is, its settings, and the moment at which the GPU's driver reads the environment."""

from __future__ import annotations

import sys
import time
from typing import Any, Callable

from . import environment, private, system
from .gpu import Gpu
from .journal import Journal
from .patches import Patches
from .stacks import Stacks
from .timing.sync_calls import compiler_in_use

MOST_SWITCHES = 50
# Their versions tell two runs apart.
# fmt: off
PACKAGES = (
    "torchvision", "torchaudio", "triton", "numpy", "PIL", "cv2", "albumentations", "timm", "transformers",
    "accelerate", "datasets", "tokenizers", "diffusers", "peft", "lightning", "pytorch_lightning", "fastai",
    "mmengine", "mmcv", "deepspeed", "bitsandbytes", "flash_attn", "xformers",
)
# fmt: on


class Startup:
    def __init__(self, torch: Any, journal: Journal, stacks: Stacks, gpu: Gpu, on_start: Callable[[], None]) -> None:
        self._on_start = on_start
        self._torch, self._journal, self._stacks, self._gpu, self._backend = torch, journal, stacks, gpu, gpu.backend
        self._patches = Patches(journal)  # only until the backend has started
        self._driver_started = self._started = False
        self._available: bool | None = None
        self._settings: dict[str, Any] = {}
        self._switches: set[tuple[str, int]] = set()

    def watch(self, patches: Patches) -> None:
        torch = self._torch
        self._journal.add("torch", time=time.time(), version=str(torch.__version__), **self._backend.build)
        self._record_unseen_start()
        if not self._started:
            self._patches.compiling = patches.compiling
            watch_start = self._journal.guarded("start-up", self._backend.watch_start)
            watch_start(self._patches, self._before_start, self._after_start)
        patches.observe(torch, "set_anomaly_enabled", before=self._anomaly)
        patches.observe(torch, "set_num_threads", before=lambda *_: self._record_switch("threads"))
        patches.observe(torch.autograd.profiler.profile, "__init__", before=lambda *_: self._record_switch("profiler"))

    def _record_unseen_start(self) -> None:
        """The backend may have started before the probe did, or by a call that is not wrapped."""
        if not self._driver_started and self._backend.is_initialized():
            self._driver_started = True
            self._journal.add("driver", stack=None, variables=environment.snapshot())
        self._after_start()

    def _record_availability(self) -> None:
        """Once the job has started the driver, asking again changes nothing."""
        if self._driver_started and self._available is None and not self._started:
            self._available = self._backend.is_available()
            self._journal.add("available", value=self._available)

    def _before_start(self) -> None:
        if not self._driver_started:
            self._driver_started = True
            self._journal.add("driver", stack=self._stacks.here(), variables=environment.snapshot())

    def _after_start(self) -> None:
        if not self._started and self._backend.is_initialized():
            self._started = True
            self._patches.undo()  # optimizers call these in every step
            self._journal.add("cuda", time=time.time(), count=self._backend.device_count())
            self._record_architectures()
            self._journal.guarded("memory", self._on_start)()

    def _record_architectures(self) -> None:
        """Call only once the job has started the driver itself."""
        self._journal.add("architectures", of=self._journal.guarded("start-up", self._backend.architectures)())

    def _anomaly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if args[0] if args else kwargs.get("enabled"):
            self._record_switch("anomaly")

    def _record_switch(self, name: str) -> None:
        """Which line changed a setting."""
        key = (name, self._stacks.here())
        if key not in self._switches and len(self._switches) < MOST_SWITCHES:
            self._switches.add(key)
            self._journal.add("switch", name=name, stack=key[1])

    def record_settings(self, autocast: str | None) -> None:
        """Call from the job's thread during a step, since some of these belong to a thread or a block."""
        self._record_unseen_start()
        self._record_availability()
        torch = self._torch
        settings = {
            "threads": torch.get_num_threads(),
            "cpus": system.allowed_cpus(),
            "anomaly": torch.is_anomaly_enabled(),
            "profiler": self._journal.guarded("start-up", private.call)(torch, "autograd._profiler_enabled"),
            "autocast": bool(autocast),
            "autocast_dtype": autocast,
            **self._backend.settings(),
            "compiled": compiler_in_use(),
        }
        if settings != self._settings:
            self._settings = settings
            self._journal.add("settings", **settings, variables=environment.snapshot())

    def record_versions(self, convolves: bool) -> None:
        """Nothing is imported, no lazy module is woken, and no library is loaded that the job does not use."""
        said = {name: getattr(sys.modules.get(name), "__dict__", {}).get("__version__") for name in PACKAGES}
        found = {name: str(version) for name, version in said.items() if isinstance(version, str)}
        self._journal.add("versions", of={**found, **(self._backend.convolution_library() if convolves else {})})

    def finish(self, stepped: bool) -> None:
        """Ask why no GPU is available, which is harmless once the job has been told that none is."""
        self._patches.undo()
        self._record_unseen_start()
        self._record_availability()
        torch, backend = self._torch, self._backend
        if self._started and self._gpu.device is None and not self._gpu.broken and backend.is_initialized():
            for device in filter(backend.has_reserved_memory, range(backend.device_count())):
                self._gpu.record_properties(device)
        if not backend.is_nvidia_build and stepped:
            mps, xpu = getattr(torch.backends, "mps", None), getattr(torch.version, "xpu", None) and torch.xpu
            self._journal.add("backends", mps=mps and mps.is_available(), xpu=xpu and xpu.is_available())
        if self._driver_started and self._available is False and backend.is_nvidia_build:
            self._record_architectures()
            try:
                backend.initialize()
            except Exception as error:
                self._journal.add("refusal", text=f"{type(error).__name__}: {error}"[:2000])
