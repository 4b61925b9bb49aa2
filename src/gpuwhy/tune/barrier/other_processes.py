"""Tells a trial's own servers, such as its first rank, from the others on this machine and beyond."""

from __future__ import annotations

import contextlib
import socket
import sys
from pathlib import Path

import psutil

_LISTENS, _UNCONNECTED = "0A", "07"


class OtherProcesses:
    """Make it just before the trial starts: whatever listens then is not the trial's."""

    def __init__(self, gateway: int | None) -> None:
        self.ports = _ports_in_use() - {gateway or 0}
        found = (one.address for addresses in psutil.net_if_addrs().values() for one in addresses)
        self._addresses = {"0.0.0.0", "::", "::1", *(address.partition("%")[0] for address in found)}
        self._names = {"localhost", socket.gethostname().lower()}

    def is_the_trials(self, host: str, port: int) -> bool:
        host = host.lower().replace("::ffff:", "")
        loops_back = host.startswith("127.") and host.replace(".", "").isdecimal()
        return (loops_back or host in self._addresses or host in self._names) and port not in self.ports


def _ports_in_use() -> set[int]:
    ports: set[int] = set()
    if sys.platform == "linux":
        for table, state in (("tcp", _LISTENS), ("tcp6", _LISTENS), ("udp", _UNCONNECTED), ("udp6", _UNCONNECTED)):
            with contextlib.suppress(OSError):
                rows = (row.split() for row in Path("/proc/net", table).read_text().splitlines()[1:])
                ports.update(int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == state)
    else:  # macOS shows a user only the sockets of their own processes
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                listed = (getattr(process, "net_connections", None) or process.connections)("tcp")
                ports.update(one.laddr.port for one in listed if one.status == psutil.CONN_LISTEN)
    return ports
