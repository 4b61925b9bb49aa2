"""The process that starts the trials, and outlives gpuwhy for as long as it takes to end one and clear up after it.

It takes orders on its input, a line of JSON each. The end of the input, which comes however gpuwhy dies, is the last.
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from gpuwhy.errors import GpuwhyError
from gpuwhy.probe import names
from gpuwhy.tune.barrier import choice, scratch, tree
from gpuwhy.tune.barrier.base import Barrier, Terms, entries, outermost

if TYPE_CHECKING:
    from gpuwhy.tune.barrier.gateway import Gateway


class Keeper:
    def __init__(self) -> None:
        self.scratch, self.last_deed = "", b""
        self._gateway: Gateway | None = None
        self._barrier: Barrier | None = None
        self._child: subprocess.Popen[bytes] | None = None

    def choose(self, terms: dict[str, Any]) -> dict[str, Any]:
        self.scratch, self._terms = scratch.make(), Terms(**terms)
        chosen = choice.choose(self._terms, self.scratch)
        self._kind = choice.barriers(self._terms)[chosen.name]
        self._sweep()
        if chosen.holds_network:
            from gpuwhy.tune.barrier.gateway import Gateway

            self._gateway = Gateway(self.scratch)
        return {"scratch": self.scratch, "choice": asdict(chosen)}

    def start(self, command: list[str], environ: dict[str, str], record: str) -> dict[str, Any]:
        gateway = self._gateway
        self._barrier = self._kind(self._terms, record, self.scratch, gateway.port if gateway else None)
        self._fetched_by_start_up: int | None = None
        if gateway:
            gateway.open_for(self._barrier.effects.unsent)
        self._child = self._barrier.start(command, {**environ, **(gateway.variables() if gateway else {})})
        if gateway:
            gateway.serve()
        return {"pid": self._child.pid}

    def poll(self) -> dict[str, Any]:
        assert self._child
        if self._gateway and self._fetched_by_start_up is None and self._has_stepped():
            self._fetched_by_start_up = len(self._gateway.fetched)
        return {"code": self._child.poll()}

    def end(self) -> dict[str, Any]:
        barrier, child = self._barrier, self._child
        if not barrier:
            return {}
        started_up = self._has_stepped() or bool(child and child.poll() == 0)
        self._barrier = self._child = None
        known = tree.members(barrier.record) if sys.platform == "win32" else []  # which take a moment to go
        barrier.stop()
        if child:
            tree.end(child, barrier.record, known)
        if child and self._gateway:
            self._gateway.shutdown()
            if self._fetched_by_start_up is not None:
                barrier.effects.streamed += self._gateway.fetched[self._fetched_by_start_up :]
        barrier.finish(started_up)
        self._sweep(but=barrier.record)
        return {name: outermost(paths) for name, paths in vars(barrier.effects).items()}

    def bequeath(self, deed: str) -> dict[str, Any]:
        self.last_deed = bytes.fromhex(deed)
        return {}

    def _has_stepped(self) -> bool:
        return bool(self._barrier and os.path.exists(os.path.join(self._barrier.record, names.STEPPING_MARK)))

    def _sweep(self, but: str = "") -> None:
        """What one trial wrote may be as large as its checkpoints."""
        for entry in entries(self.scratch):
            if entry.is_dir() and entry.path != but:
                scratch.remove(entry.path)


def main() -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):  # a scheduler sends these to every process
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, frame: None)
    tree.adopt_orphans()
    keeper = Keeper()
    try:
        with contextlib.suppress(OSError, json.JSONDecodeError):  # gpuwhy has died in the midst of an exchange
            for line in sys.stdin.buffer:
                order = json.loads(line)
                try:
                    answer = getattr(keeper, order.pop("order"))(**order)
                except (OSError, GpuwhyError) as error:
                    answer = {"error": str(error), "exit_code": getattr(error, "exit_code", None)}
                with open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
                    pipe.write(json.dumps(answer).encode() + b"\n")
    finally:
        keeper.end()
        if keeper.scratch:
            scratch.remove(keeper.scratch)
        if keeper.last_deed:
            pickle.loads(keeper.last_deed)()
