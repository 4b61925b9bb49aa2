"""The kernel denies the trial every write to the file systems. So that the job goes on, a broker writes for it."""

from __future__ import annotations

import contextlib
import os
import shutil
import struct
import subprocess
from typing import Sequence

from gpuwhy.probe.trial import file_log
from gpuwhy.tune.barrier.base import entries
from gpuwhy.tune.barrier.linux import broker, libc, seccomp
from gpuwhy.tune.barrier.linux.layer import SHARED_MEMORY
from gpuwhy.tune.barrier.linux.watched import Watched

_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446
_WRITE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE = 1 << 4 | 1 << 5
_MAKE = 1 << 6 | 1 << 7 | 1 << 8 | 1 << 11 | 1 << 12  # all but sockets and pipes, which hold nothing


class Landlock(Watched):
    _broker: broker.Broker | None = None

    def start(self, command: list[str], environ: dict[str, str]) -> subprocess.Popen[bytes]:
        file_log.begin(self.record, self.terms.shared)
        self._broker = broker.Broker(self.record)
        return self.spawn_watched(command, environ)

    def enter(self) -> None:
        try:
            version = libc.call("syscall", _CREATE, None, 0, 1)
        except OSError:
            raise OSError("this kernel has none, or it is switched off") from None
        of_a_file = _WRITE | _TRUNCATE * (version >= 3)
        every = of_a_file | _REMOVE | _MAKE | _REFER * (version >= 2)
        rules = libc.call("syscall", _CREATE, struct.pack("Q", every), 8, 0)
        # CUDA does not start unless it can name its threads, in /proc.
        allowed = dict.fromkeys(("/dev", "/proc", *self.terms.shared), of_a_file)
        for path, rights in {**allowed, self.record: every, SHARED_MEMORY: every}.items():
            with contextlib.suppress(FileNotFoundError):
                libc.call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", rights, os.open(path, os.O_PATH)), 0)
        libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
        libc.call("syscall", _RESTRICT, rules, 0)

    def file_calls(self) -> dict[str, Sequence[seccomp.Test]]:
        return broker.CALLS

    def answer(self, call: seccomp.Call) -> int | None:
        return self._broker.answer(call) if self._broker and call.name in broker.CALLS else super().answer(call)

    def finish(self, started_up: bool) -> None:
        self.stop_watching()
        for entry in entries(SHARED_MEMORY) if self._broker else ():
            if self._broker and entry.name in self._broker.in_memory:
                with contextlib.suppress(OSError):
                    shutil.rmtree(entry) if entry.is_dir(follow_symlinks=False) else os.unlink(entry)
        super().finish(started_up)
