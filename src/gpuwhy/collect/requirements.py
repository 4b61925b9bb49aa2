"""What the installed packages require of each other, read from their metadata."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Callable, Iterable, Iterator, Mapping
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwhy.collect.files import text_of
from gpuwhy.collect.packages import is_compiled_against_torch
from gpuwhy.facts.install import Limit
from gpuwhy.knowledge import dotted, libraries, numbers, satisfies

Records = Mapping[str, "tuple[str, Path]"]
Markers = Mapping[str, str]


def requirements_of(
    record: Path, markers: Markers, about: Callable[[str], object] = bool, extras: Iterable[str] = ()
) -> Iterator[Requirement]:
    """Those that hold for this Python, by normalised name. `about` spares the parsing of the others."""
    for line in _lines(record):
        name = canonicalize_name(re.split(r"[^\w.-]", line, maxsplit=1)[0])
        if not about(name) or (not extras and re.search(r";.*\bextra ?==", line)):
            continue
        with suppress(ValueError):  # old packages have requirements that are no longer valid
            requirement = Requirement(line)
            requirement.name, marker = name, requirement.marker
            if not marker or any(marker.evaluate({**markers, "extra": extra}) for extra in ("", *extras)):
                yield requirement


def _lines(record: Path) -> list[str]:
    if record.suffix == ".dist-info":
        return re.findall(r"^Requires-Dist: *(.*\S)", text_of(record / "METADATA"), re.MULTILINE)
    from importlib.metadata import PathDistribution

    with suppress(OSError, ValueError, TypeError):
        return PathDistribution(record).requires or []
    return []


def limits_of(
    records: Records, markers: Markers, project: str | None, about: Callable[[str], object] = bool
) -> Iterator[Limit]:
    """Leaves out what PyTorch's libraries ask of each other, and the project's own wishes, which its file holds."""
    for package, (_, record) in records.items():
        found = [] if libraries.is_library(package) else list(requirements_of(record, markers, about))
        if found and not (project and _is_built_from(record, Path(project).parent)):
            yield from (Limit(package, requirement.name, str(requirement.specifier)) for requirement in found)


def limits_near_torch(records: Records, markers: Markers, project: str | None) -> tuple[Limit, ...]:
    """The requirements that hold today, and that another build of PyTorch could break."""

    def comes_with_torch(name: str) -> bool:
        return name in libraries.FAMILY or name in libraries.ORDINARY or libraries.is_library(name)

    others = {name: record for name, record in records.items() if not comes_with_torch(name)}
    found = list(limits_of(others, markers, project, comes_with_torch))
    release = dotted(numbers(records["torch"][0])[:2]) if "torch" in records else None
    unpinned = {limit.package for limit in found if limit.name == "torch" and "==" not in limit.specifier}
    found += [
        Limit(package, "torch", f"=={release}.*", "it is compiled against that")
        for package in sorted(unpinned)
        if release and is_compiled_against_torch(records[package][1])
    ]
    return tuple(
        limit
        for limit in found
        if limit.specifier or libraries.place_of(limit.name)
        if (satisfies(records[limit.name][0], limit.specifier) if limit.name in records else limit.name == "torch")
    )


def libraries_of_torch(records: Records, markers: Markers) -> tuple[str, ...]:
    """As torch requires them. Most of them it names as extras of cuda-toolkit."""
    direct = list(requirements_of(records["torch"][1], markers, libraries.is_library)) if "torch" in records else []
    found = list(direct)
    for one in direct:
        if one.extras and one.name in records:
            found += requirements_of(records[one.name][1], markers, libraries.is_library, one.extras)
    return tuple({one.name: f"{one.name}{one.specifier}" for one in found}.values())


def origin_of(record: Path) -> Mapping[str, object]:
    """The URL that a package was installed from. Empty for one from an index."""
    with suppress(ValueError):
        origin = json.loads(text_of(record / "direct_url.json"))
        return origin if isinstance(origin, dict) else {}
    return {}


def _is_built_from(record: Path, folder: Path) -> bool:
    origin = origin_of(record)
    path = unquote(urlsplit(str(origin.get("url", ""))).path)
    path = path.lstrip("/") if os.name == "nt" else path
    return "dir_info" in origin and os.path.realpath(path) == os.path.realpath(folder)
