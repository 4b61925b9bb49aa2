"""A third process beside gpuwhy and the job, for what gpuwhy cannot learn or do about signals itself.

Nothing in a signal says whom it was sent to, so the helper reports those that it gets: they went to the whole group.
And SIGKILL and SIGSTOP cannot be caught, so the helper passes them on when it sees what they have done to gpuwhy.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import select
import signal
from typing import Iterator, Sequence

PATIENCE = 0.15
POLL = 0.2


class SignalHelper:
    def __init__(self, numbers: Sequence[int]) -> None:
        """Fork the helper. Call this before any thread is started."""
        (self._from_helper, tell), (listen, self._to_helper) = os.pipe(), os.pipe()
        self._reported: list[int] = []
        parent, self._pid = os.getpid(), os.fork()
        if self._pid == 0:
            try:
                for number in numbers:
                    signal.signal(number, lambda number, frame: os.write(tell, bytes([number])))
                for descriptor in (self._to_helper, 0, 1, 2):
                    with contextlib.suppress(OSError):
                        os.close(descriptor)
                _serve(listen, parent)
            finally:
                os._exit(0)
        os.close(tell)
        os.close(listen)
        # A crash of gpuwhy's own, as in the driver's library, must not cost the job. Its message stops the helper.
        faulthandler.disable()  # PYTHONFAULTHANDLER, which is meant for the job, has enabled it here too
        abort = signal.getsignal(signal.SIGABRT) or signal.SIG_DFL
        faulthandler.enable(self._to_helper, all_threads=False)
        signal.signal(signal.SIGABRT, abort)

    def follow(self, pid: int) -> None:
        """Tell the helper the job's pid, or 0 for none."""
        self._tell(str(pid))

    def stop(self) -> None:
        faulthandler.disable()
        self._tell("leave")
        os.close(self._from_helper)
        os.close(self._to_helper)
        os.waitpid(self._pid, 0)

    def also_got(self, number: int) -> bool:
        """Whether the helper got this signal too, which means that it went to the whole process group."""
        while number not in self._reported:
            ready = select.select([self._from_helper], [], [], PATIENCE)[0]
            heard = os.read(self._from_helper, 64) if ready else b""
            if not heard:
                break
            self._reported += heard
        seen = number in self._reported
        self._reported = [other for other in self._reported if other != number]
        return seen

    def _tell(self, line: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self._to_helper, f"{line}\n".encode())


def _serve(listen: int, parent: int) -> None:
    job, stopped = 0, False
    for said in _messages(listen):
        if not all(word.isdigit() for word in said):
            return
        job = int(said[-1]) if said else job
        was_stopped, stopped = stopped, _is_stopped(parent)
        if job and stopped and not was_stopped and not _is_stopped(job):
            with contextlib.suppress(OSError):
                os.kill(job, signal.SIGSTOP)
                if not _is_stopped(parent):  # its SIGCONT may have gone by
                    os.kill(job, signal.SIGCONT)
    if job:
        from gpuwhy.runner import process_tree

        process_tree.forward(job, signal.SIGKILL)


def _messages(listen: int) -> Iterator[list[bytes]]:
    """The words that gpuwhy sends, and none now and then. They end when gpuwhy is gone."""
    while True:
        if not select.select([listen], [], [], POLL)[0]:
            yield []
        elif said := os.read(listen, 4096):
            yield said.split()
        else:
            return


def _is_stopped(pid: int) -> bool:
    """Whether the process is suspended. Always False outside Linux."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[:1] == [b"T"]
    return False
