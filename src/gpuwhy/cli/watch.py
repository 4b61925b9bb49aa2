from __future__ import annotations

import argparse
import contextlib
import os
import sys
from typing import TYPE_CHECKING

from gpuwhy.cli import output, values

if TYPE_CHECKING:
    from gpuwhy.reports.watch.report import GpuWatcher

SUMMARY = "what is on the GPUs right now, and why is it idle?"
EXAMPLES = ("gpuwhy watch", "gpuwhy watch --pid 4242 --seconds 10", "gpuwhy watch --seconds 5 --format json")

SECONDS = 5.0  # for one report
LIVE_INTERVAL, SHORT_INTERVAL = 1.0, 0.25
SHORT = 30.0  # seconds of one report, up to which it reads more often
INTERVALS = (0.1, 4.0)  # NVML's buffer holds little more


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pid", type=_pid, help="judge this job, and read its stack to name the line (needs py-spy)")
    parser.add_argument(
        "--seconds", type=values.seconds, metavar="N", help=f"watch for this long, then report (in a pipe: {SECONDS:g})"
    )
    parser.add_argument(
        "--interval", type=_interval, metavar="SECONDS", help=f"between readings (live view: {LIVE_INTERVAL:g})"
    )
    output.add_arguments(parser)


def _pid(text: str) -> int:
    return values.whole(text, "a process id")


def _interval(text: str) -> float:
    if not INTERVALS[0] <= values.seconds(text) <= INTERVALS[1]:
        raise argparse.ArgumentTypeError(f"{text} is not between {INTERVALS[0]:g} and {INTERVALS[1]:g} seconds")
    return float(text)


def main(options: argparse.Namespace) -> int:
    from gpuwhy.reports.watch.report import GpuWatcher

    live = _has_screen() and options.seconds is None and options.format == "text" and not options.output
    seconds = None if live else options.seconds or SECONDS
    with contextlib.closing(GpuWatcher(os.environ, options.pid, seconds)) as watch:
        if seconds:
            watch.wait(options.interval or (SHORT_INTERVAL if seconds <= SHORT else LIVE_INTERVAL))
        elif not watch.is_over:
            _show(watch, options.interval or LIVE_INTERVAL)
    return output.emit(watch.report(), options)


def _has_screen() -> bool:
    """On Windows NUL passes for a terminal, but has no size."""
    with contextlib.suppress(OSError, ValueError):
        os.get_terminal_size(sys.stdout.fileno())
        return os.environ.get("TERM") not in ("dumb", "unknown")
    return False


def _show(watch: GpuWatcher, interval: float) -> None:
    from gpuwhy.render.screen import Screen

    with contextlib.suppress(KeyboardInterrupt), Screen() as screen:
        screen.show(watch.report())
        while not watch.is_over and screen.wait(interval):
            watch.read()
            screen.show(watch.report())
