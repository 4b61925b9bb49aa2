"""Runs beside a process that watches itself, and writes the report if that is killed before it can."""

from __future__ import annotations

import os
import sys
import threading
from pathlib import Path

from gpuwhy import render
from gpuwhy.collect import load
from gpuwhy.record.writer import Writer
from gpuwhy.runner import process_tree
from gpuwhy.runner.finalize import conclude
from gpuwhy.runner.monitor import Monitor

POLL = 0.1


def main(folder: str, pid: str) -> None:
    writer, script = Writer(Path(folder)), load.family(int(pid))[:1]
    monitor = Monitor(writer, int(pid), os.environ)
    monitor.start()
    said: list[bytes] = []
    listener = threading.Thread(target=lambda: said.append(os.read(0, 4)), daemon=True)
    listener.start()
    # The pipe alone would not do: a forked worker that outlives the script keeps it open.
    while listener.is_alive() and any(map(process_tree.is_alive, script)):
        listener.join(POLL)
    monitor.finish()
    if said != [b"done"]:
        writer.add("killed")
        print(file=sys.stderr)
        render.write(conclude(writer, os.environ).report, sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
