"""Runs an installation plan, and rolls it back unless the result is as announced."""

from __future__ import annotations

import difflib
import signal
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator

from gpuwhy import units
from gpuwhy.actions import files
from gpuwhy.actions.dialogue import Dialogue
from gpuwhy.actions.install import backup
from gpuwhy.actions.install.plan import Plan, gaps, surprises, table_of
from gpuwhy.actions.install.rollback import Rollback
from gpuwhy.actions.install.snapshot import CONDAS, Snapshot
from gpuwhy.actions.journal import Entry, SavedFile
from gpuwhy.decoding import decode
from gpuwhy.errors import GpuwhyError
from gpuwhy.facts.install import Install
from gpuwhy.knowledge import libraries, wheels

_ENDINGS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


class Change:
    def __init__(self, plan: Plan, install: Install, before: Snapshot, scratch: Path, dialogue: Dialogue) -> None:
        self._plan, self._install, self._before = plan, install, before
        self._scratch, self._dialogue = scratch, dialogue
        self._texts = {path: files.read(path) for path in (*plan.edits, *plan.rewritten)}
        # pip may replace a package that conda installed.
        touched = {*plan.changes, *(before.owners[key] for key in plan.changes if key in before.owners)}
        self._replaced = sorted(touched.intersection(before.packages))

    def agreed(self, text: str) -> bool:
        plan, say = self._plan, self._dialogue.say
        say(
            f"{text} This changes these packages of {self._install.python}, and no others:",
            table_of(plan.changes, self._before),
        )
        for path, data in plan.edits.items():
            rows = difflib.unified_diff(decode(self._texts[path] or b"").splitlines(), decode(data).splitlines(), n=1)
            say(f"It edits {path}, and updates the lock file:", [row for row in list(rows)[2:] if row[0] != "@"])
        if plan.in_lock_only:
            say("These are not installed here, and change in the lock file only:", plan.in_lock_only)
        size, words = backup.size_of(self._replaced, self._before), [plan.advice]
        if size:
            folder = backup.folder_for(self._before.site, "_").parent
            words.append(f"The former packages ({units.size(size)}) are kept in {folder}, for --undo.")
        words.append(f"It runs, in {plan.folder}:" if plan.folder else "It runs:")
        return self._dialogue.agrees(" ".join(filter(None, words)), self._dialogue.spelled(plan.steps))

    def make(self, objections: Callable[[], list[str]]) -> Entry | None:
        """`objections` is asked once the packages are as announced. None if everything is as it was."""
        before = self._before
        if surprises({}, before, before.site.snapshot()) or any(
            files.read(path) != data for path, data in self._texts.items()
        ):
            self._dialogue.say("The environment or its project has changed meanwhile, and is left as it is.")
            return None
        entry, faults = self._recorded(), ["it was interrupted"]
        try:
            with _signals(signal.default_int_handler):
                faults = self._run() or objections()
        finally:
            with _signals(signal.SIG_IGN):
                if faults:
                    self._take_back(entry, faults)
                else:
                    entry.finished = True
                    entry.settle()
        return None if faults else entry

    def _recorded(self) -> Entry:
        """Records enough to undo the change, should the computer stop halfway."""
        index = None if wheels.has_login(self._install.index or "") else self._install.index
        entry = Entry(self._install.python or "", index=index, finished=False)
        entry.files = [SavedFile.of(path) for path in self._texts]
        self._note(entry, [*self._plan.changes, *self._replaced])
        folder = backup.folder_for(self._before.site, entry.name)
        try:
            backup.keep(self._replaced, self._before, folder)
            entry.save()
        except BaseException:
            backup.discard(folder)
            raise
        return entry

    def _note(self, entry: Entry, keys: list[str]) -> None:
        for key in keys:
            source = self._before.packages[key].source if key in self._before.packages else None
            if key.endswith(CONDAS):
                entry.conda_packages[key[: -len(CONDAS)]] = source
            else:
                entry.packages[key] = source

    def _run(self) -> list[str]:
        plan, before = self._plan, self._before
        for path, data in plan.edits.items():
            files.write(path, data)
        for step in plan.steps:
            if step is plan.steps[-1]:
                rivals = [rival for key in plan.cleared for rival in libraries.rivals_of(key, before.packages)]
                backup.remove(plan.cleared, before, despite=rivals)
            if not self._dialogue.run(step, plan.folder, plan.environ):
                return ["the installer failed: its message is above"]
        after = before.site.snapshot()
        unneeded = [key for key in plan.cleared if plan.changes[key] and key not in after.packages]
        return surprises({**plan.changes, **dict.fromkeys(unneeded)}, before, after) or gaps(plan.changes, after)

    def _take_back(self, entry: Entry, faults: list[str]) -> None:
        before = self._before
        now = before.site.snapshot()
        self._note(
            entry, [key for key in {*before.packages, *now.packages} if before.version_of(key) != now.version_of(key)]
        )
        for file in entry.files:
            if files.read(Path(file.path)) != file.content:
                files.write(Path(file.path), file.content)
        entry.save()
        rollback = Rollback(entry, self._install, before.site, self._scratch)
        left = rollback.take(self._dialogue.run)
        self._dialogue.say("The change is taken back, because:", faults)
        if left:
            raise GpuwhyError(f"not all could be put back: {'; '.join(left)}. `gpuwhy fix --undo` tries again.", 1)
        entry.forget()
        backup.discard(rollback.folder)
        self._dialogue.say("The former packages and files are in place again.")


@contextmanager
def _signals(handler: Any) -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays ignored."""
    heeded = [number for number in _ENDINGS if signal.getsignal(number) != signal.SIG_IGN]
    former = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, old in former.items():
            signal.signal(number, old)
