"""What each fix replaced, kept on disk for `gpuwhy fix --undo`. It is written before anything is changed."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Mapping

from gpuwhy.actions import files
from gpuwhy.collect.files import children
from gpuwhy.errors import GpuwhyError
from gpuwhy.state import state_folder

VERSION = 2
_READABLE = (1, 2)


@dataclass
class SavedFile:
    path: str
    before: str | None  # in base 64; None for a file that did not exist
    after: str | None = None  # a digest of what the fix left

    @classmethod
    def of(cls, path: Path) -> SavedFile:
        data = files.read(path)
        return cls(str(path), None if data is None else base64.b64encode(data).decode())

    @property
    def content(self) -> bytes | None:
        return None if self.before is None else base64.b64decode(self.before, validate=True)

    def digest_now(self) -> str | None:
        data = files.read(Path(self.path))
        return None if data is None else hashlib.sha256(data).hexdigest()


@dataclass
class Entry:
    """One run of `fix`, or one patch of `tune`. A package maps to what it was, or to None if it was not there."""

    python: str
    name: str = field(default_factory=lambda: f"{time.time_ns():020}")
    files: list[SavedFile] = field(default_factory=list)
    packages: dict[str, str | None] = field(default_factory=dict)  # a version, or the URL that it came from
    conda_packages: dict[str, str | None] = field(default_factory=dict)  # URLs
    index: str | None = None
    folder: str | None = field(default_factory=lambda: _working_folder())  # in which it was made
    finished: bool = True  # False while an installer is at work, and for good if gpuwhy is killed meanwhile

    @property
    def time(self) -> float:
        return int(self.name) / 1e9 if self.name.isdigit() else 0.0

    @property
    def changes_packages(self) -> bool:
        return bool(self.packages or self.conda_packages)

    def save(self) -> None:
        """An entry that holds nothing to undo is removed."""
        document = json.dumps({"version": VERSION, **asdict(self)}, indent=1).encode()
        holds_something = self.files or self.changes_packages
        files.write(_folder() / f"{self.name}.json", document if holds_something else None)

    def rewrite(self, contents: Mapping[Path, bytes]) -> None:
        self.files += map(SavedFile.of, contents)
        self.save()
        try:
            for path, data in contents.items():
                files.write(path, data)
        finally:
            self.settle()

    def settle(self) -> None:
        """Keep only the files that did change, with a digest of what they are now."""
        self.files = [file for file in self.files if files.read(Path(file.path)) != file.content]
        for file in self.files:
            file.after = file.digest_now()
        self.save()

    def forget(self) -> None:
        files.write(_folder() / f"{self.name}.json", None)


def entries() -> tuple[list[Entry], list[str]]:
    """The latest first, and what is wrong with each record that cannot be read."""
    found, faults = [], []
    for path in reversed(children(_folder())):
        try:
            found += [load(path)] if path.suffix == ".json" else []
        except GpuwhyError as error:
            faults.append(str(error))
    return found, faults


def load(path: Path) -> Entry:
    try:
        document = json.loads(files.read(path) or b"")
        if document.pop("version") not in _READABLE:
            raise GpuwhyError(f"{path} was written by another version of gpuwhy: undo with that version")
        saved = [SavedFile(**file) for file in document["files"]]
        for file in saved:
            base64.b64decode(file.before or "", validate=True)
        document.setdefault("folder", None)
        return Entry(**{**document, "name": path.stem, "files": saved})
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise GpuwhyError(f"the undo record {path} is damaged") from error


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # it was deleted
        return None


def _folder() -> Path:
    return state_folder() / "undo"
