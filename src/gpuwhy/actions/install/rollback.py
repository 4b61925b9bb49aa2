"""Restores an environment's earlier packages: from their backups, or else from their index."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Callable, Mapping
from urllib.parse import unquote

from gpuwhy.actions.install import backup, tools
from gpuwhy.actions.install.plan import Changes, broken_by, surprises
from gpuwhy.actions.install.snapshot import CONDAS, Site
from gpuwhy.actions.install.with_pip import pip_for
from gpuwhy.actions.journal import Entry
from gpuwhy.advice.install import installers
from gpuwhy.advice.install.installers import Step
from gpuwhy.derive.build import tag_of
from gpuwhy.facts.install import Install, Limit
from gpuwhy.knowledge import libraries


class Rollback:
    def __init__(self, entry: Entry, install: Install, site: Site, scratch: Path) -> None:
        self._entry, self._install, self._site = entry, install, site
        self.folder, self.now = backup.folder_for(site, entry.name), site.snapshot()
        self._copies = backup.copies_in(self.folder)
        sources = {**entry.packages, **{name + CONDAS: url for name, url in entry.conda_packages.items()}}
        self.changes = {
            key: self._copies[key].version if key in self._copies else source and _version_in(key, source)
            for key, source in sources.items()
            if source or key in self._copies or key in self.now.packages
        }
        lost = {key: source for key, source in sources.items() if source and key not in self._copies}
        self._wheels = self._fetching_wheels(lost, scratch)
        self._urls = [url for key, url in lost.items() if key.endswith(CONDAS)]

    def leave_what_is_needed(self) -> list[Limit]:
        """What the fix only added stays, if a later package needs it. Returns what going back would still break."""
        while True:
            broken = [
                limit for limit in broken_by(self.changes, self.now, self._install.project) if self._is_later(limit)
            ]
            needed = {limit.name for limit in broken if self.changes.get(limit.name, "") is None}
            needed -= {key for key in needed if libraries.rivals_of(key, filter(self.changes.get, self.changes))}
            if not needed:
                return broken
            self.changes = {key: version for key, version in self.changes.items() if key not in needed}

    def _is_later(self, limit: Limit) -> bool:
        """A package that was there before the fix already worked with the former versions."""
        package = self.now.packages.get(limit.package)
        record = package and (package.record if limit.package.endswith(CONDAS) else package.record / "RECORD")
        return bool(record and record.exists() and os.path.getmtime(record) > self._entry.time)

    @property
    def steps(self) -> list[Step]:
        return [*self._conda("--download-only"), *self._wheels, *self._conda()]

    def take(self, run: Callable[[Step], bool]) -> list[str]:
        """Returns what could not be restored. Everything is downloaded before anything is removed."""
        if not all(map(run, [*self._conda("--download-only"), *self._wheels])):
            return ["the installer failed"]
        going = [key for key, version in self.changes.items() if version is None or key in self._copies]
        returning = {Path(path) for copy in self._copies.values() for path in copy.files}
        for _ in range(2):  # an installer that was killed may have left two versions of a package
            snapshot = self._site.snapshot()
            backup.remove([key for key in going if key in snapshot.packages], snapshot, but=returning)
        for copy in self._copies.values():
            backup.put_back(copy, self.folder)
        if not all(map(run, self._conda())):
            return ["the installer failed"]
        after = self._site.snapshot()
        # Of a wheel that is known by its address alone, any version will do.
        expected: Changes = {
            key: after.version_of(key) or version if "://" in (version or "") else version
            for key, version in self.changes.items()
        }
        return surprises(expected, self.now, after)

    def _conda(self, *options: str) -> list[Step]:
        if not (self._urls and self._install.conda):
            return []
        name, *words = installers.conda(self._install, self._install.conda, "install", "-y", *options, *self._urls)
        return [(tools.program(name), *words)]

    def _fetching_wheels(self, lost: Mapping[str, str], scratch: Path) -> list[Step]:
        by_variant: dict[str | None, list[str]] = {}
        for name, source in lost.items():
            if name.endswith(CONDAS):
                continue
            if "://" in source:
                by_variant.setdefault(None, []).append(f"{name} @ {source}")
                continue
            only_on_its_index = libraries.place_of(name) == "triton" and name != "triton"
            variant = tag_of(lost.get("torch") if only_on_its_index else source)
            # With ==, a version without a tag would also accept every tagged build.
            by_variant.setdefault(variant, []).append(f"{name}{'===' if name in libraries.FAMILY else '=='}{source}")
        if not by_variant:
            return []
        pip, mirror = pip_for(self._install, scratch), self._entry.index or self._install.index
        return [
            pip.command(("--force-reinstall", "--no-deps", *pins), variant, mirror)
            for variant, pins in by_variant.items()
        ]


def _version_in(key: str, source: str) -> str:
    if not key.endswith(CONDAS):
        return source
    stem = unquote(source.partition("#")[0]).replace(".tar.bz2", "").rpartition("/")[2]
    return " ".join((stem[: -len(".conda")] if stem.endswith(".conda") else stem).rsplit("-", 2)[1:])
