"""`gpuwhy fix`: the changes that fix what was found, shown, agreed to, recorded and made."""

from __future__ import annotations

import difflib
import tempfile
from pathlib import Path
from typing import Callable, Sequence

from gpuwhy.actions import files
from gpuwhy.actions.config_edit import with_value
from gpuwhy.actions.dialogue import Dialogue
from gpuwhy.actions.install.change import Change
from gpuwhy.actions.install.plan import NoPlanError
from gpuwhy.actions.install.search import search
from gpuwhy.actions.install.snapshot import Site
from gpuwhy.actions.journal import Entry
from gpuwhy.decoding import decode
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.fixable import config_changes, installation


def apply(facts: Facts, findings: Sequence[Finding], dialogue: Dialogue, examine: Callable[[], Facts]) -> Facts | None:
    """Returns the facts after the change, or None if nothing was changed."""
    checked: list[Facts] = []

    def check_again() -> list[str]:
        dialogue.say("Checking again.")
        checked.append(examine())
        return _worse(facts, checked[-1])

    entry = _install(facts, findings, dialogue, check_again)
    changes, config = config_changes(facts, findings), facts.launch.accelerate
    if changes and config and config.config_file:
        for finding in findings[1:]:  # the verdict has named the first
            if finding.id.startswith("launcher-"):
                dialogue.say(finding.summary)
        if _edit_config(Path(config.config_file), changes, entry or Entry(facts.install.python or ""), dialogue):
            check_again()
            return checked[-1]
    return checked[-1] if entry else None


def _install(
    facts: Facts, findings: Sequence[Finding], dialogue: Dialogue, objections: Callable[[], list[str]]
) -> Entry | None:
    offer = installation(facts, findings)
    if offer is None:
        return None
    for finding in findings:
        if finding.id == "wrong-environment":
            dialogue.say(finding.summary)
    if dialogue.cannot_ask and not dialogue.dry_run:  # resolving may download gigabytes
        dialogue.say(f"{offer.text} --dry-run shows every package that this would change.")
        return None
    dialogue.say("Asking the installer what would change. That may take minutes, if it has to download the packages.")
    with tempfile.TemporaryDirectory(prefix="gpuwhy-") as folder:
        before, scratch = Site.of(facts.install.python or "python").snapshot(), Path(folder)
        try:
            found = search(facts, findings, before, scratch, dialogue)
        except NoPlanError as error:
            dialogue.say(str(error), error.output)
            dialogue.say("No package was changed.")
            return None
        change = Change(found.plan, facts.install, before, scratch, dialogue)
        return change.make(objections) if change.agreed(found.text) else None


def _worse(before: Facts, after: Facts) -> list[str]:
    """A build that cannot even be loaded is worse than one that works on the CPU. A slow first import is no failure."""
    return [] if _load_failures(before) else _load_failures(after)


def _load_failures(facts: Facts) -> list[str]:
    install = facts.install
    failure = install.torch.failure if install.torch else None
    if failure and failure.step == "import" and failure.how != "hang":
        return [f"`import torch` fails: {failure.message}"]
    errors = [f"{name} does not load: {one.error}" for name, one in install.companions.items() if one.error]
    return [install.error] if install.error else errors


def _edit_config(path: Path, changes: dict[str, str], entry: Entry, dialogue: Dialogue) -> bool:
    before = files.read(path) or b""
    after: bytes | None = before
    for key, value in changes.items():
        after = after and with_value(after, key, value)
    if not after:
        dialogue.say(f"{path} is written in a way that gpuwhy cannot change safely. Edit it as the report says.")
        return False
    rows = difflib.ndiff(decode(before).splitlines(), decode(after).splitlines())
    if not dialogue.agrees(f"Edit {path}:", [row for row in rows if row[0] in "-+"]):
        return False
    if files.read(path) != before:
        dialogue.say(f"{path} has changed meanwhile, and is left as it is.")
        return False
    entry.rewrite({path: after})
    return True
