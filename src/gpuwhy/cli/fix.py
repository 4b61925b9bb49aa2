from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from gpuwhy.cli import check, output
from gpuwhy.errors import GpuwhyError

if TYPE_CHECKING:
    from gpuwhy.actions.dialogue import Dialogue
    from gpuwhy.facts.machine import Shell

SUMMARY = "repair what check found: Accelerate's config, or the PyTorch build"
EXAMPLES = ("gpuwhy fix", "gpuwhy fix --dry-run", "gpuwhy fix --python .venv/bin/python --yes", "gpuwhy fix --undo")
NOT_DONE = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show the changes, and make none")
    parser.add_argument("-y", "--yes", action="store_true", help="make the changes without asking")
    parser.add_argument(
        "--undo", action="store_true", help="take back the latest fix or tune --apply in this project or environment"
    )
    check.add_subject(parser)
    output.add_arguments(parser)


def main(options: argparse.Namespace) -> int:
    return _undo(options) if options.undo else _fix(options)


def _fix(options: argparse.Namespace) -> int:
    from gpuwhy.actions import history
    from gpuwhy.actions.fix import apply
    from gpuwhy.reports.check.report import report_of
    from gpuwhy.rules.fixable import can_be_fixed
    from gpuwhy.shell import shell_of

    facts = check.examine(options)
    report = report_of(facts)
    dialogue = _dialogue(options, shell_of(facts.machine))
    way_back = _undo_command(options, dialogue)
    if history.was_interrupted(facts.install.python):
        raise GpuwhyError(f"an earlier fix of this environment did not finish. First run: {way_back}", NOT_DONE)
    if not can_be_fixed(facts, report.findings):
        nothing_wrong = report.status == "healthy"
        dialogue.say(
            "There is nothing to fix." if nothing_wrong else "gpuwhy fix cannot fix this, and changed nothing."
        )
        code = output.emit(report, options)
        return check.UNREADABLE_INPUT if facts.install.error else code
    dialogue.say(report.verdict)
    after = apply(facts, report.findings, dialogue, lambda: check.examine(options))
    if after:
        report = report_of(after)
        return output.emit(replace(report, notes=(*report.notes, f"To go back: `{way_back}`")), options)
    if dialogue.cannot_ask:
        dialogue.say(dialogue.cannot_ask)
    return output.emit(report, options) if _wants_document(options) else int(report.has_error)


def _undo(options: argparse.Namespace) -> int:
    import os

    from gpuwhy.actions import history
    from gpuwhy.actions.undo import undo
    from gpuwhy.collect.system import describe
    from gpuwhy.report import Report
    from gpuwhy.shell import shell_of

    dialogue = _dialogue(options, options.shell or shell_of(describe(os.environ)))
    entry = history.latest_here(options.python, options.config)
    done = entry is not None and undo(entry, dialogue)
    outcome = "The fix is undone." if done else dialogue.cannot_ask or "Nothing was changed."
    verdict = outcome if entry else "There is no fix to undo in this project or environment."
    output.emit(Report("unknown", verdict, notes=history.others(entry, dialogue.syntax)), options)
    return 0 if done or entry is None or options.dry_run else NOT_DONE


def _undo_command(options: argparse.Namespace, dialogue: Dialogue) -> str:
    python = ("--python", options.python) if options.python else ()
    return dialogue.spelled([("gpuwhy", "fix", "--undo", *python)])[0]


def _dialogue(options: argparse.Namespace, syntax: Shell) -> Dialogue:
    """Standard output is kept for the report when a program is to read it."""
    from gpuwhy.actions.dialogue import Dialogue

    return Dialogue(sys.stdout if options.format == "text" else sys.stderr, syntax, options.yes, options.dry_run)


def _wants_document(options: argparse.Namespace) -> bool:
    return bool(options.format != "text" or options.output)
