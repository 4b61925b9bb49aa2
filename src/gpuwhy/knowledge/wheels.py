"""The builds of PyTorch that its makers publish."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Iterator

from gpuwhy.knowledge import numbers, pair, table

COMPANIONS = ("torchvision", "torchaudio")


@dataclass(frozen=True)
class Wheel:
    torch: str
    variant: str  # "cu126", "rocm7.2", "xpu" or "cpu"
    torchvision: str
    torchaudio: str
    pythons: tuple[tuple[int, ...], tuple[int, ...]]  # the oldest and the newest
    architectures: tuple[str, ...] = ()
    complete: bool = True  # False when the build may hold more architectures than are listed

    @property
    def cuda(self) -> tuple[int, int] | None:
        return cuda_of(self.variant)

    @property
    def glibc(self) -> tuple[int, ...]:
        """The oldest C library that it loads on, on Linux."""
        rule = table("wheels")["glibc"]
        release, first = numbers(self.torch)[:2], numbers(rule["from_torch"])
        old = release < first or (release == first and self.variant in rule["except_torch_2.6"])
        return (2, 17) if old else numbers(rule["needs"])

    def serves(self, python: tuple[int, ...], with_torchvision: bool) -> bool:
        refusal = table("wheels")["refused_python"]
        refused = python[:3] == numbers(refusal["version"]) and with_torchvision
        if refused and numbers(self.torchvision) >= numbers(refusal["by_torchvision_from"]):
            return False
        return self.pythons[0] <= python[:2] <= self.pythons[1]

    def __str__(self) -> str:
        return f"{self.torch}+{self.variant}"


def cuda_of(variant: str) -> tuple[int, int] | None:
    digits = variant[2:]
    return (int(digits[:-1]), int(digits[-1])) if variant[:2] == "cu" and digits.isdigit() and digits[1:] else None


def index_of(variant: str, mirror: str | None = None) -> str:
    return f"{(mirror or table('wheels')['index']).rstrip('/')}/{variant}"


def has_login(index: str) -> bool:
    return "@" in index.partition("://")[2].partition("/")[0]


def newest_release() -> str:
    return str(table("wheels")["releases"][-1]["torch"][-1])


def releases() -> list[str]:
    """The last patch of each release, oldest first."""
    return [release["torch"][-1] for release in table("wheels")["releases"]]


def companion_for(torch: str, package: str) -> str | None:
    """The version of torchvision or torchaudio that was released with this torch."""
    release = _release_of(torch)
    return str(release[package][release["torch"].index(torch)]) if release else None


@lru_cache(maxsize=None)
def published(platform: str) -> tuple[Wheel, ...]:
    """Every wheel for a platform such as "linux-x86_64", oldest first."""
    return tuple(wheel for release in table("wheels")["releases"] for wheel in _wheels_of(release, platform))


def on_conda_forge(torch: str, platform: str) -> Iterator[tuple[tuple[int, int], tuple[str, ...]]]:
    """The CUDA version and the architectures of each GPU package of this release, newest CUDA first."""
    for row in table("wheels")["conda_forge"]:
        cuda = pair(row["cuda"])
        if cuda and _covers(row, torch, platform):
            yield cuda, _names(row)


def _release_of(torch: str) -> Any:
    return next((release for release in table("wheels")["releases"] if torch in release["torch"]), None)


def _wheels_of(release: Any, platform: str) -> Iterator[Wheel]:
    pythons = (numbers(release["python"][0]), numbers(release["python"][1]))
    rows = {variant: _architectures(release, variant, platform) for variant in release["cuda"]}
    others = ["cpu"]
    others += [release["rocm"]] if release["rocm"] and platform == "linux-x86_64" else []
    others += ["xpu"] if release.get("xpu") and platform in ("linux-x86_64", "windows-x86_64") else []
    for torch, torchvision, torchaudio in zip(release["torch"], release["torchvision"], release["torchaudio"]):
        for variant, row in rows.items():
            if row:
                audio = table("wheels")["torchaudio_for_cu132"] if variant == "cu132" else torchaudio
                yield Wheel(torch, variant, torchvision, audio, pythons, _names(row), not row.get("partial"))
        for variant in others:
            yield Wheel(torch, variant, torchvision, torchaudio, pythons)


def _architectures(release: Any, variant: str, platform: str) -> Any:
    rows = (row for row in table("wheels")["architectures"] if variant in row["cuda"])
    return next((row for row in rows if _covers(row, release["torch"][0], platform)), None)


def _covers(row: Any, torch: str, platform: str) -> bool:
    first, last = map(numbers, row["torch"])
    return platform in row["platforms"] and first <= numbers(torch) and numbers(torch)[:2] <= last


def _names(row: Any) -> tuple[str, ...]:
    return tuple(f"sm_{number}" for number in row["sm"].split())
