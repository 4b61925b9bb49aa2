from __future__ import annotations

import argparse
import os

from gpuwhy.cli import output

SUMMARY = "which GPU is which, how full is it, and who uses it?"
EXAMPLES = ("gpuwhy gpus", "gpuwhy gpus --format json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    output.add_arguments(parser)


def main(options: argparse.Namespace) -> int:
    from gpuwhy.reports.check import gpu_list

    return output.emit(gpu_list.report(os.environ), options)
