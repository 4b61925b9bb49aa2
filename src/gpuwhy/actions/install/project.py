"""A project's manifest, and a scratch copy of its folder in which to try locking a change."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable, Mapping

import tomlkit
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from tomlkit.exceptions import TOMLKitError

from gpuwhy.actions import files
from gpuwhy.actions.install.plan import Changes, NoPlanError, Request
from gpuwhy.collect.files import children, text_of
from gpuwhy.knowledge import libraries, satisfies, wheels

_LARGEST_COPIED = 1 << 20


class Project:
    def __init__(self, request: Request, lock: str) -> None:
        self._request = request
        self.file = Path(request.install.project or "")
        self.folder, self.lock = self.file.parent, self.file.with_name(lock)
        self.original = files.read(self.file) or b""
        self.document: Any = read_toml(self.file)
        self.locked = _locked(self.lock)
        machine = request.before.site.markers["platform_machine"]
        # The build is for this kind of machine. Every other keeps what the project gives it today.
        self.here = f"sys_platform == '{sys.platform}' and platform_machine == '{machine}'"
        self._elsewhere = f"sys_platform != '{sys.platform}' or platform_machine != '{machine}'"

    def edited(self) -> dict[Path, bytes]:
        text = tomlkit.dumps(self.document)
        data = (re.sub(r"\r?\n", "\r\n", text) if b"\r\n" in self.original else text).encode()
        return {} if data == self.original else {self.file: data}

    def may_hold_here(self, marker: str | None) -> bool:
        if not marker or re.search(r"python|extra", marker):
            return True
        return Marker(marker).evaluate(dict(self._request.before.site.markers))

    def but_not_here(self, marker: str | None) -> str:
        return f"({marker}) and ({self._elsewhere})" if marker else self._elsewhere

    def admit(self, requirements: Any, name: str, version: str) -> bool:
        """Lets each requirement of this package in the list accept the version. Whether there is one."""
        found = False
        for position, requirement in parsed(requirements):
            if requirement.name == name and self.may_hold_here(str(requirement.marker or "")):
                found = True
                if version and (requirement.url or not satisfies(version, str(requirement.specifier))):
                    extras = f"[{','.join(sorted(requirement.extras))}]" * bool(requirement.extras)
                    marker = f"; {requirement.marker}".replace('"', "'") * bool(requirement.marker)
                    requirements[position] = f"{name}{extras}=={version.partition('+')[0]}{marker}"
        return found

    def likeness(self) -> Path:
        """The edited manifest and the lock are copies. All else is linked, also what they name above the folder."""
        root = Path(tempfile.mkdtemp(dir=self._request.scratch))
        folder = root.joinpath(*self.folder.parts[1:])
        folder.mkdir(parents=True)
        (folder / self.file.name).write_bytes(self.edited().get(self.file, self.original))
        if self.lock.exists():
            shutil.copyfile(self.lock, folder / self.lock.name)
        above = re.findall(r"""["' ]((?:\.\.[/\\]+)+[^"'/\\\s]+)""", text_of(self.file) + text_of(self.lock))
        names = [path.name for path in children(self.folder) if path.name != ".pixi"]
        for name in (*names, *above, ".pixi/config.toml"):
            source, target = (Path(os.path.normpath(base / name)) for base in (self.folder, folder))
            if source.exists() and root in target.parents and not os.path.lexists(target):
                target.parent.mkdir(exist_ok=True)
                _link(source, target)
        return folder

    def lock_changes(self, likeness: Path, changes: Changes) -> tuple[str, ...]:
        """Other packages whose version leaves the lock: those of other platforms, extras or groups."""
        old, new = self.locked, _locked(likeness / self.lock.name)

        def listed(versions: set[str]) -> str:
            return ", ".join(sorted(versions))

        return tuple(
            f"{name} {listed(versions - new[name])} -> {listed(new[name] - versions or new[name])}"
            for name, versions in sorted(old.items())
            if name in new and name not in changes and versions - new[name]
        )


def wanted_by(request: Request) -> dict[str, str]:
    """What the project must name, since only a package that it names can have an index of its own."""
    order = request.order
    wanted = {name: version and order.tagged(name) for name, version in order.versions.items()}
    triton = libraries.triton_for(order.versions["torch"], order.variant or "") if "torch" in wanted else None
    return {**wanted, **({triton: ""} if triton else {})}


def index_for(request: Request) -> str:
    url = wheels.index_of(request.order.variant or "", request.install.index)
    if wheels.has_login(url):
        raise NoPlanError(
            "GPUWHY_TORCH_INDEX holds a login, which would be written into the project's files. "
            "Take it out of the address, and keep it in ~/.netrc."
        )
    return url


def read_toml(path: Path) -> Any:
    try:
        return tomlkit.parse((files.read(path) or b"").decode())
    except (TOMLKitError, UnicodeError) as error:
        raise NoPlanError(f"{path} cannot be read: {error}") from error


def parsed(requirements: Iterable[object]) -> list[tuple[int, Requirement]]:
    found = []
    for position, text in enumerate(requirements):
        with suppress(ValueError):
            requirement = Requirement(text if isinstance(text, str) else "")
            requirement.name = canonicalize_name(requirement.name)
            found.append((position, requirement))
    return found


def find(table: Any, *keys: str) -> Any:
    """Empty where there is none."""
    for key in keys:
        table = table.get(key, {})
    return table


def table_at(table: Any, *keys: str) -> Any:
    """The table at this path, created if it is missing."""
    for depth, key in enumerate(keys, 1):
        if key not in table:
            inside_a_line = isinstance(table, tomlkit.items.InlineTable)
            table[key] = tomlkit.inline_table() if inside_a_line else tomlkit.table(depth < len(keys) or None)
        table = table[key]
    return table


def add_table(parent: Any, key: str, values: Mapping[str, object]) -> None:
    """Appends to a list of tables, inline or not."""
    if key not in parent:
        parent[key] = tomlkit.aot()
    parent[key].append(inline(values) if isinstance(parent[key], tomlkit.items.Array) else values)


def inline(values: Mapping[str, object]) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def rows(tables: Iterable[Mapping[str, object]]) -> Any:
    array = tomlkit.array()
    array.extend(map(inline, tables))
    return array.multiline(True)


def key_of(table: Any, name: str) -> str | None:
    """The key as the file spells it."""
    return next((key for key in table if canonicalize_name(key) == name), None)


def _locked(lock: Path) -> dict[str, set[str]]:
    """uv and Poetry write these two lines alike. Parsing all of a large lock would take seconds."""
    found: dict[str, set[str]] = {}
    for name, version in re.findall(r'^name = "(.+)"\s+version = "(.+)"', text_of(lock), re.MULTILINE):
        found.setdefault(name, set()).add(version)
    return found


def _link(source: Path, target: Path) -> None:
    try:
        target.symlink_to(source, source.is_dir())
    except OSError:  # on Windows, few users may
        if sys.platform == "win32" and source.is_dir():
            import _winapi

            _winapi.CreateJunction(str(source), str(target))
        elif source.is_file() and source.stat().st_size <= _LARGEST_COPIED:
            shutil.copyfile(source, target)
