from __future__ import annotations

import argparse

from gpuwhy.cli import output

SUMMARY = "say what differs between two runs, and why one is slower"
EXAMPLES = ("gpuwhy compare", "gpuwhy compare 20260304-0915", "gpuwhy compare old-records/ new-records/")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "a", nargs="?", metavar="RECORD", help="the earlier run, as `show --list` names it (default: the last but one)"
    )
    parser.add_argument("b", nargs="?", metavar="RECORD", help="the later run (default: the last)")
    output.add_arguments(parser)


def main(options: argparse.Namespace) -> int:
    from gpuwhy.record import nodes
    from gpuwhy.reports.compare.report import compare

    return output.emit(compare(*nodes.find_pair(options.a, options.b)), options)
