from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from gpuwhy.cli import output
from gpuwhy.errors import GpuwhyError

if TYPE_CHECKING:
    from gpuwhy.rules.rule import Rule

SUMMARY = "what a finding means"
EXAMPLES = ("gpuwhy rules cpu-only-build", "gpuwhy rules", "gpuwhy rules --format markdown")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="a finding's id; without one, all are listed")
    output.add_arguments(parser)


def main(options: argparse.Namespace) -> int:
    from gpuwhy.render import catalogue

    groups = _chosen(options.id)
    write = getattr(catalogue, f"write_{options.format}")
    output.deliver(lambda stream: write(groups, stream), options, newline="\n")
    return 0


def _chosen(wanted: str | None) -> dict[str, tuple[Rule, ...]]:
    import difflib

    from gpuwhy.rules import GROUPS, RULES

    if wanted is None:
        return {group: rules for group, rules in GROUPS.items() if rules}
    name = wanted.strip("[] ").lower().replace("_", "-")  # a report prints it in brackets
    if name not in RULES:
        near = [known for known in RULES if name and name in known] or difflib.get_close_matches(name, RULES)
        hint = f"Did you mean {' or '.join(near[:4])}?" if near else "`gpuwhy rules` lists them."
        raise GpuwhyError(f"there is no finding called {wanted!r}. {hint}")
    return {group: (RULES[name],) for group, rules in GROUPS.items() if RULES[name] in rules}
