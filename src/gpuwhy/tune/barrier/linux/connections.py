"""Which connections a trial may make: to itself, to the gateway, and to the services that look up names."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import socket
import struct
import tempfile
from pathlib import Path
from typing import Sequence

from gpuwhy.tune.barrier.linux import seccomp
from gpuwhy.tune.barrier.other_processes import OtherProcesses

_NAME_SERVICE = 53
_NEEDED = re.compile(r"nvidia|/nscd/|/sss/|/systemd/(userdb|resolve)/|winbind|nslcd|\.X11-unix")
_IPV6 = 28  # the size of its addresses


def calls() -> dict[str, Sequence[seccomp.Test]]:
    """The job connects to a worker for every tensor, and must not wait. Such an address is known by its size."""
    size = 2 + len(os.fsencode(tempfile.gettempdir())) + len("/pymp-12345678/listener-12345678")  # or with a zero
    others = [(2, seccomp.IS_BELOW, size), (2, seccomp.EXCEEDS, size + 1)]
    return {"connect": others, "sendto": [(5, seccomp.EXCEEDS, 0)]}


def service_sockets(every: bool) -> list[str]:
    """The named sockets that are open now: those of the driver and of look-ups, or all, such as Docker's."""
    with contextlib.suppress(OSError):
        rows = (row.split(None, 7) for row in os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines())
        paths = {row[7] for row in rows if len(row) > 7 and row[7].startswith("/")}
        return sorted(os.path.realpath(path) for path in paths if every or _NEEDED.search(path))
    return []


class Connections:
    def __init__(self, gateway: int | None, refused: list[str]) -> None:
        self._other_processes, self._refused = OtherProcesses(gateway), refused
        self._closed = set(service_sockets(every=True)) - set(service_sockets(every=False))

    def answer(self, call: seccomp.Call) -> int | None:
        position = 1 if call.name == "connect" else 4
        if not call.arguments[position]:
            return None
        address = call.data(position, min(call.number(position + 1), 128)).ljust(_IPV6, b"\0")
        (family,), (port,) = struct.unpack_from("H", address), struct.unpack_from("!H", address, 2)
        if family == socket.AF_UNIX:
            place = os.fsdecode(address[2:].partition(b"\0")[0])
            if not place.startswith("/") or os.path.realpath(place) not in self._closed:
                return None
        elif family in (socket.AF_INET, socket.AF_INET6):
            host = socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24])
            if port in (0, _NAME_SERVICE) or self._other_processes.is_the_trials(host, port):
                return None
            place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        else:
            return None
        if place not in self._refused:
            self._refused.append(place)
        raise OSError(errno.ENETUNREACH, place)
