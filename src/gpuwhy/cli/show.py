from __future__ import annotations

import argparse

from gpuwhy.cli import output

SUMMARY = "report on a past run again, or on one that is still going"
EXAMPLES = ("gpuwhy show", "gpuwhy show --list", "gpuwhy show records/ --format json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "record", nargs="?", metavar="RECORD", help="a record, or a folder of them (default: the last run)"
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--list", action="store_true", help="list the runs that are kept, or those in the folder")
    choice.add_argument("--all-nodes", action="store_true", help="merge the named record with the rest of its job")
    output.add_arguments(parser)


def main(options: argparse.Namespace) -> int:
    from gpuwhy.record import nodes, store

    if options.list:
        from gpuwhy.reports.run.records import listing

        return output.emit(listing(store.folder_of_records(options.record)), options)
    from gpuwhy.reports.run.report import report_on

    return output.emit(report_on(*nodes.find_job(options.record, options.all_nodes)), options)
