"""A backup of each package that a fix replaces, so that undoing it needs no index and no installer.

The copies are hard links within the environment: they take no time to make, and are deleted with it.
"""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from glob import escape
from pathlib import Path
from typing import Collection, Iterable

from gpuwhy.actions import files
from gpuwhy.actions.install.snapshot import Site, Snapshot
from gpuwhy.collect.files import text_of
from gpuwhy.state import state_folder

FOLDER = ".gpuwhy-undo"
_LIST = "list.json"


@dataclass(frozen=True)
class Copy:
    version: str
    files: dict[str, str]  # the name of each in the folder, by its own path


def folder_for(site: Site, name: str) -> Path:
    return (site.prefix / FOLDER if os.access(site.prefix, os.W_OK) else state_folder() / "packages") / name


def size_of(keys: Iterable[str], snapshot: Snapshot) -> int:
    paths = {file for key in keys for file in snapshot.files_of(key)}
    return sum(file.lstat().st_size for file in paths if file.is_file())


def keep(keys: Iterable[str], snapshot: Snapshot, folder: Path) -> None:
    folder.mkdir(parents=True)
    copies = {}
    for number, key in enumerate(keys):
        present = (file for file in snapshot.files_of(key) if file.is_file() or file.is_symlink())
        names = {str(file): f"{number}-{count}" for count, file in enumerate(dict.fromkeys(present))}
        for path, name in names.items():
            _link(Path(path), folder / name)
        copies[key] = {"version": snapshot.packages[key].version, "files": names}
    files.write(folder / _LIST, json.dumps(copies).encode())


def copies_in(folder: Path) -> dict[str, Copy]:
    """The backups that are still complete, by package key."""
    try:
        copies = {key: Copy(**copy) for key, copy in json.loads(text_of(folder / _LIST)).items()}
        names = set(os.listdir(folder))
        return {key: copy for key, copy in copies.items() if names.issuperset(copy.files.values())}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def put_back(copy: Copy, folder: Path) -> None:
    """The copy stays, so that this can be done again if it is interrupted."""
    for path, name in copy.files.items():
        target = Path(path)
        if target.exists() and not target.is_symlink() and os.path.samestat(target.stat(), (folder / name).lstat()):
            continue  # it never left, and Windows would not let it go while a program has it loaded
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        _link(folder / name, target)


def discard(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.parent.rmdir()


def remove(keys: Collection[str], snapshot: Snapshot, despite: Collection[str] = (), but: Iterable[Path] = ()) -> None:
    """A file that another package lists too stays, unless that is one of `despite`."""
    doomed = {file for key in keys for file in snapshot.files_of(key)}.difference(but)
    for key in snapshot.packages if doomed else ():
        if key not in keys and key not in despite:
            doomed.difference_update(snapshot.files_of(key))
    records = [snapshot.packages[key].record for key in keys if not snapshot.is_borrowed(key)]
    # The lists go last, so that this too can be done again.
    for file in sorted(doomed, key=lambda file: file in records or file.parent in records):
        if file.is_symlink() or not file.is_dir():
            file.unlink(missing_ok=True)
    for record in records:
        shutil.rmtree(record, ignore_errors=True)
    _tidy(doomed, snapshot.site)


def _tidy(removed: Collection[Path], site: Site) -> None:
    """Python would import a folder that is left, even an empty one."""
    for file in removed:
        for compiled in file.parent.glob(f"__pycache__/{escape(file.stem)}.*.pyc") if file.suffix == ".py" else ():
            compiled.unlink()
    lasting = {folder for root in (site.prefix, *map(Path, site.path)) for folder in (root, *root.parents)}
    folders = {folder for file in removed for folder in (file.parent / "__pycache__", *file.parents)} - lasting
    for folder in sorted(folders, key=lambda folder: -len(folder.parts)):
        with suppress(OSError):
            folder.rmdir()


def _link(source: Path, target: Path) -> None:
    if not source.is_symlink():
        with suppress(OSError):
            return os.link(source, target)
    shutil.copy2(source, target, follow_symlinks=False)
    return None
