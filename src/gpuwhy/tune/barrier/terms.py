"""Finds out what the trials of this command, on this machine, must be able to reach."""

from __future__ import annotations

import contextlib
import getpass
import glob
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterator, Sequence

from gpuwhy.collect import nvml
from gpuwhy.tune.barrier.base import Terms, is_within

_IN_THE_CACHE = ("torch/kernels", "torch_extensions", "matplotlib", "pip")


def terms_for(command: Sequence[str], network: bool) -> Terms:
    project = os.path.realpath("")
    caches = [cache for cache in map(os.path.realpath, _caches()) if not is_within(project, cache)]
    return Terms(project, sorted(set(_named(command))), caches, _shared_by_the_driver(), network)


def _named(command: Sequence[str]) -> Iterator[str]:
    """For a file, or a folder that is still to be made, the folder that it lies in."""
    for word in command[1:]:
        with contextlib.suppress(OSError, ValueError):
            path = os.path.realpath(os.path.expanduser(word.rpartition("=")[2]))
            folder = path if os.path.isdir(path) else os.path.dirname(path)
            if os.path.isdir(folder) and os.path.dirname(folder) != folder:
                yield folder


def _caches() -> Iterator[str]:
    """Of downloads and of compilers. A variable may name a folder that holds much else, so only their parts of it."""
    home = os.path.expanduser("~")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    hub = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
    yield from (os.path.join(hub, part) for part in ("hub", "datasets", "modules", "metrics", "evaluate"))
    yield os.path.join(os.environ.get("TORCH_HOME") or os.path.join(cache, "torch"), "hub")
    yield from (os.path.join(cache, part) for part in _IN_THE_CACHE)
    yield from (os.path.join(home, *parts) for parts in ((".triton", "cache"), (".nv", "ComputeCache")))
    moved = ("HF_HUB_CACHE", "HF_DATASETS_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
    yield from filter(None, map(os.environ.get, (*moved, "CUDA_CACHE_PATH")))
    with contextlib.suppress(KeyError, OSError, ImportError):
        yield os.path.join(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")


def _shared_by_the_driver() -> list[str]:
    """Software that divides a GPU between jobs, as HAMi does, keeps its books in a file that each of them maps."""
    if sys.platform != "linux":
        return []
    nvml.start()
    _make_device_files()
    with contextlib.suppress(OSError):
        mapped = re.findall(r"(?m)^\S+ rw.s \S+ \S+ \S+ +(/.*)$", os.fsdecode(Path("/proc/self/maps").read_bytes()))
        return sorted(set(filter(os.path.isfile, [*mapped, *glob.glob("/dev/shm/cuda.shm.*")])))  # and those of MPS
    return []


def _make_device_files() -> None:
    """CUDA has this done at its first use after a boot, by a program whose rights a trial cannot gain."""
    program = shutil.which("nvidia-modprobe")
    if program and os.path.exists("/dev/nvidiactl") and not os.path.exists("/dev/nvidia-uvm"):
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run([program, "-u", "-c=0"], capture_output=True, timeout=30)
