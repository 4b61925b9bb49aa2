from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from gpuwhy.cli import output, values
from gpuwhy.errors import GpuwhyError

if TYPE_CHECKING:
    from gpuwhy.facts import Facts

SUMMARY = "can PyTorch use a GPU here, and which link is broken?"
EXAMPLES = ("gpuwhy check", "gpuwhy check --python .venv/bin/python", "gpuwhy check --quick --format json")
UNREADABLE_INPUT = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subject(parser)
    parser.add_argument("--quick", action="store_true", help="judge by files and the driver, without importing torch")
    output.add_arguments(parser)


def add_subject(parser: argparse.ArgumentParser) -> None:
    """The options that say what is examined, which `fix` shares."""
    parser.add_argument("--python", metavar="EXE", help="the Python, or environment, to examine (default: `python`)")
    parser.add_argument("--config", metavar="FILE", help="an Accelerate config to examine in place of the default one")
    parser.add_argument("--timeout", metavar="SECONDS", type=_timeout, help="how long torch may take (default: 90)")
    parser.add_argument("--shell", choices=("posix", "cmd", "powershell"), help="write commands for this shell")


def examine(options: argparse.Namespace, quick: bool = False) -> Facts:
    from dataclasses import replace
    from pathlib import Path

    from gpuwhy.reports.check import report

    config = Path(options.config) if options.config else None
    if config and not config.exists():
        raise GpuwhyError(f"--config: {config} does not exist")
    facts = report.examine(options.python, quick, options.timeout or report.TORCH_SECONDS, config)
    return replace(facts, machine=replace(facts.machine, shell=options.shell)) if options.shell else facts


def main(options: argparse.Namespace) -> int:
    from gpuwhy.reports.check.report import report_of

    facts = examine(options, options.quick)
    code = output.emit(report_of(facts), options)
    return UNREADABLE_INPUT if facts.install.error else code


def _timeout(text: str) -> float:
    return values.seconds(text, "a positive number of seconds")
