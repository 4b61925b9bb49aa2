"""What the two barriers share: a first process that walls itself in, and a thread that answers its calls."""

from __future__ import annotations

import array
import contextlib
import errno
import os
import select
import signal
import socket
import subprocess
import threading
from typing import Sequence

from gpuwhy.tune.barrier.base import Barrier
from gpuwhy.tune.barrier.linux import connections, libc, seccomp

PATIENCE = 30  # seconds, for a file system that does not answer


class Watched(Barrier):
    _thread: threading.Thread | None = None

    def enter(self) -> None:
        """Runs in the trial's first process, before the command does."""
        raise NotImplementedError

    def file_calls(self) -> dict[str, Sequence[seccomp.Test]]:
        """Those that `answer` must be asked about."""
        return {}

    def answer(self, call: seccomp.Call) -> int | None:
        """The call's result, or None to let the kernel go on with it. An OSError becomes its error."""
        return self._connections.answer(call)

    def spawn_watched(self, command: list[str], environ: dict[str, str]) -> subprocess.Popen[bytes]:
        self._connections = connections.Connections(self.gateway, self.effects.unsent)
        ours, theirs = socket.socketpair()
        with ours:
            try:
                with theirs:
                    child = self.spawn(command, environ, preexec_fn=lambda: self._wall_in(theirs))
            except subprocess.SubprocessError:
                raise OSError(ours.recv(1000).decode(errors="replace")) from None
            passed = ours.recvmsg(1, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC)[1]
        if passed:
            self._wake, self._waker = os.pipe()
            self._thread = threading.Thread(target=self._serve, args=array.array("i", passed[0][2]), daemon=True)
            self._thread.start()
        return child

    def _wall_in(self, keeper: socket.socket) -> None:
        signal.alarm(PATIENCE)
        try:
            self.enter()
            libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)  # a script goes no further, should the keeper be killed
            self._hand_over(keeper)
        except Exception as error:
            keeper.send(str(getattr(error, "strerror", None) or error).encode(errors="replace"))
            raise
        signal.alarm(0)

    def _hand_over(self, keeper: socket.socket) -> None:
        """An overlay holds without this, and the canary then finds the network open."""
        of_files = self.file_calls()
        asked = {**of_files, **({} if self.gateway is None else connections.calls())}
        with contextlib.suppress(*(() if of_files else (OSError,))):
            if asked:
                listener = array.array("i", [seccomp.install(asked)])
                keeper.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, listener)])

    def _serve(self, listener: int) -> None:
        seccomp.hurry(listener)
        waiting = select.poll()
        for descriptor in (listener, self._wake):
            waiting.register(descriptor, select.POLLIN)
        try:
            while waiting.poll() == [(listener, select.POLLIN)]:
                with contextlib.suppress(OSError):  # the caller was killed meanwhile
                    call = seccomp.Call.next_of(listener)
                    try:
                        result = self.answer(call)
                    except (OSError, ValueError) as error:
                        call.answer(None, getattr(error, "errno", None) or errno.EINVAL)
                    else:
                        call.answer(result)
        finally:
            os.close(listener)

    def stop_watching(self) -> None:
        if self._thread:
            os.close(self._waker)
            self._thread.join()
            os.close(self._wake)
