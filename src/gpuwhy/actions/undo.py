"""`gpuwhy fix --undo`: the files and packages of one fix or patch, as they were."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from gpuwhy.actions import files
from gpuwhy.actions.dialogue import Dialogue
from gpuwhy.actions.history import title_of
from gpuwhy.actions.install import backup
from gpuwhy.actions.install.plan import NoPlanError, table_of
from gpuwhy.actions.install.rollback import Rollback
from gpuwhy.actions.install.snapshot import Site
from gpuwhy.actions.journal import Entry, SavedFile
from gpuwhy.collect.files import home_of
from gpuwhy.collect.install import InstallSurvey
from gpuwhy.errors import GpuwhyError

NOT_DONE = 1


def undo(entry: Entry, dialogue: Dialogue) -> bool:
    """Returns whether it was undone."""
    with tempfile.TemporaryDirectory(prefix="gpuwhy-") as scratch:
        try:
            rollback = _rollback_of(entry, Path(scratch))
            steps = rollback.steps if rollback else []
        except NoPlanError as error:
            raise GpuwhyError(" ".join(["cannot undo:", str(error), *error.output]), NOT_DONE) from error
        details = table_of(rollback.changes, rollback.now) if rollback else []
        details += [
            *(_described(file) for file in entry.files if not _is_an_installers(file)),
            *dialogue.spelled(steps),
        ]
        if not dialogue.agrees(f"Undo {title_of(entry)}:", details):
            return False
        left = rollback.take(dialogue.run) if rollback else []
    if left:
        raise GpuwhyError(f"not all is as it was: {'; '.join(left)}. The record is kept: try again later.", NOT_DONE)
    restore_files(entry)
    if rollback:
        backup.discard(rollback.folder)
    return True


def _rollback_of(entry: Entry, scratch: Path) -> Rollback | None:
    if not (entry.changes_packages and os.path.lexists(entry.python)):
        return None
    install = InstallSurvey(entry.python, os.environ).result(Path(entry.folder or home_of(os.environ)))
    if install.error:
        raise GpuwhyError(f"cannot undo: {install.error}")
    rollback = Rollback(entry, install, Site.of(entry.python), scratch)
    broken = rollback.leave_what_is_needed()
    if broken:
        told = "; ".join(map(str, broken))
        raise NoPlanError(f"that would break what was installed since the fix ({told}). Remove that first.")
    return rollback


def restore_files(entry: Entry) -> list[Path]:
    """Return where the versions that were edited since are kept."""
    kept = []
    for file in entry.files:
        if not Path(file.path).parent.exists() and _is_an_installers(file):
            continue
        if _changed_since(file) and _is_an_installers(file):
            if Path(file.path).name != "history":  # without its notes, pixi looks at the environment afresh
                files.write(Path(file.path), None)
            continue
        if _changed_since(file):
            kept.append(_edited_copy(file))
            files.write(kept[-1], files.read(Path(file.path)))
        files.write(Path(file.path), file.content)
    entry.forget()
    return kept


def _is_an_installers(file: SavedFile) -> bool:
    """conda's and pixi's own notes on the environment, which no user edits."""
    return Path(file.path).parent.name == "conda-meta"


def _described(file: SavedFile) -> str:
    action = "delete" if file.content is None else "restore"
    kept = f" (it was edited since: that version is kept as {_edited_copy(file).name})" if _changed_since(file) else ""
    return f"{action:<8} {file.path}{kept}"


def _changed_since(file: SavedFile) -> bool:
    return file.digest_now() not in (file.after, None) and files.read(Path(file.path)) != file.content


def _edited_copy(file: SavedFile) -> Path:
    return Path(f"{file.path}.{(file.digest_now() or '')[:8]}.kept")
