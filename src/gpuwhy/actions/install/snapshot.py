"""Which packages an environment holds, and which files belong to each."""

from __future__ import annotations

import csv
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping

from gpuwhy.collect import installer, packages
from gpuwhy.collect.child import SCRIPTS, Child
from gpuwhy.collect.files import text_of
from gpuwhy.collect.install import PYTHON_SECONDS
from gpuwhy.collect.requirements import Markers, Records, origin_of
from gpuwhy.errors import GpuwhyError

CONDAS = " (conda)"  # ends the key of a package of conda's, since pip may have one of the same name
_METADATA = re.compile(r"(.*\.(?:dist|egg)-info)(?:/METADATA|/PKG-INFO)?")


@dataclass(frozen=True)
class Package:
    version: str  # of conda's, with its build
    source: str  # the URL that it was installed from, or else its version
    record: Path
    conda_files: tuple[str, ...] = ()
    conda_needs: tuple[str, ...] = ()  # keys


@dataclass(frozen=True)
class Site:
    """Where a Python keeps its packages."""

    prefix: Path
    path: tuple[str, ...]
    virtual: bool
    markers: Markers

    @classmethod
    def of(cls, python: str) -> Site:
        said = Child([python, str(SCRIPTS / "describe_python.py")], os.environ, PYTHON_SECONDS).answer().facts
        if "path" not in said:
            raise GpuwhyError(f"{python} no longer answers, so its packages cannot be listed")
        own = said["user_site"]  # which is on the path only once it exists
        path = [*([own] if own and own not in said["path"] else []), *said["path"]]
        return cls(Path(said["prefix"]), tuple(path), said["virtual"], said["markers"])

    def snapshot(self) -> Snapshot:
        found = {name + CONDAS: _condas(path) for name, path in installer.conda_records(self.prefix).items()}
        folders = {
            os.path.normpath(self.prefix / match[1]): key
            for key, package in found.items()
            for match in filter(None, map(_METADATA.fullmatch, package.conda_files))
        }
        records, owners = packages.records(self.path), {}
        for name, (version, record) in records.items():
            if os.path.normpath(record) in folders:
                owners[name] = folders[os.path.normpath(record)]
            else:
                origin = origin_of(record)
                found[name] = Package(version, str(origin.get("url")) if "archive_info" in origin else version, record)
        return Snapshot(self, found, records, owners)


@dataclass(frozen=True)
class Snapshot:
    site: Site
    packages: Mapping[str, Package]  # by key
    records: Records  # all that Python sees, whoever installed it
    owners: Mapping[str, str]  # for those of them that conda installed, the key of its package

    def version_of(self, key: str) -> str | None:
        if key in self.packages:
            return self.packages[key].version
        return self.records[key][0] if key in self.records else None

    def is_borrowed(self, key: str) -> bool:
        """A virtual environment may see the packages of its base Python, which no installer touches."""
        return self.site.virtual and self.site.prefix not in self.packages[key].record.parents

    def files_of(self, key: str) -> list[Path]:
        package = self.packages[key]
        if self.is_borrowed(key):
            return []
        if key.endswith(CONDAS):
            return [*(self.site.prefix / file for file in package.conda_files), package.record]
        rows = csv.reader(text_of(package.record / "RECORD").splitlines())
        return [Path(os.path.normpath(package.record.parent / row[0])) for row in rows if row]


def _condas(path: Path) -> Package:
    record = installer.conda_record(path)
    needs = tuple(need.split()[0] + CONDAS for need in record.get("depends", ()))
    files = tuple(file.replace("\\", "/") for file in record.get("files", ()))
    return Package(" ".join(path.stem.rsplit("-", 2)[1:]), str(record.get("url", "")), path, files, needs)
