"""What is installed in a Python environment, read from its files. Nothing is imported."""

from __future__ import annotations

import mmap
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Iterable

from gpuwhy.collect.files import children, text_of
from gpuwhy.facts.install import Companion, Torch
from gpuwhy.knowledge import numbers, pair

_RECORD = re.compile(r"([\w.]+?)-(\d[^-]*)(?:-py[\d.]+)?\.(?:dist|egg)-info")
_NAMES_END = 16 << 20
_ARCHITECTURES = re.compile(rb"((?:(?:sm|compute)_\d{2,3}[af]? ?){2,})\0")


def records(path: Iterable[str]) -> dict[str, tuple[str, Path]]:
    """The version and the metadata folder of each package, by normalised name. The first on the path wins."""
    found: dict[str, tuple[str, Path]] = {}
    for folder in filter(None, path):
        for entry in children(Path(folder)):
            match = _RECORD.fullmatch(entry.name)
            if match:
                found.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), (match[2], entry))
    return found


def read_torch(folder: Path) -> Torch | None:
    """What torch/version.py says, which unlike the package's metadata always names the CUDA version."""
    source = text_of(folder / "version.py")
    version, cuda = _assigned(source, "__version__"), _assigned(source, "cuda")
    if version is None:
        return None
    return Torch(
        version=version,
        cuda=pair(cuda),
        hip=_assigned(source, "hip"),
        cuda_built=cuda is not None,
        xpu_built=_assigned(source, "xpu") is not None or "+xpu" in version,
    )


def read_pip_version(module: Path) -> tuple[int, ...] | None:
    return numbers(_assigned(text_of(module), "__version__") or "") or None


def read_architectures(folder: Path) -> tuple[str, ...] | None:
    """The list that `torch.cuda.get_arch_list()` returns is one string in this library."""
    for name in ("libtorch_python.so", "torch_python.dll"):
        with suppress(OSError, ValueError), open(folder / "lib" / name, "rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            with data:
                start = data.find(b"\0sm_")
                while start >= 0:
                    match = _ARCHITECTURES.match(data[start + 1 : start + 400])
                    if match:
                        return tuple(match[1].decode().split())
                    start = data.find(b"\0sm_", start + 1)
    return None


def is_compiled_against_torch(record: Path) -> bool:
    """Whether it calls torch's C++ interface, which changes with each release. The stable one is plain C."""
    for name in re.findall(r"^([^,\n]+\.(?:so|pyd)),", text_of(record / "RECORD"), re.MULTILINE):
        # A shared object lists the names that it needs near its start, and Windows' libraries after their code.
        mark, end = (b"_ZN3c10", _NAMES_END) if name.endswith(".so") else (b"@c10@@", sys.maxsize)
        with suppress(OSError, ValueError), open(record.parent / name, "rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            with data:
                if data.find(mark, 0, end) >= 0:
                    return True
    return False


def read_companion(folder: Path, record: tuple[str, Path] | None) -> Companion | None:
    version = _assigned(text_of(folder / "version.py"), "__version__") or (record[0] if record else None)
    metadata = text_of(record[1] / "METADATA") if record else ""
    needs = re.search(r"^Requires-Dist: torch ?\(?((?:==|>=)\d[\d.]*)", metadata, re.MULTILINE)
    return Companion(version, needs_torch=needs[1] if needs else None) if version else None


def _assigned(source: str, name: str) -> str | None:
    match = re.search(rf"""^{name}\b[^=\n]*= *['"]([^'"\n]+)['"]""", source, re.MULTILINE)
    return match[1] if match else None
