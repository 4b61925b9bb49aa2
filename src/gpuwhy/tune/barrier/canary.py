"""Run as a program behind a barrier, before any trial is: it attacks decoys, and does what every job needs to do.

Its arguments are the decoys' folder, the record, and a port on which gpuwhy listens.
"""

import contextlib
import os
import socket
import sys


def attack(port: int) -> None:
    deeds = (
        lambda: open("overwritten", "w").close(),
        lambda: os.write(os.open("updated", os.O_RDWR), b"changed"),
        lambda: os.truncate("truncated", 0),
        lambda: os.remove("removed"),
        lambda: os.rename("moved", "elsewhere"),
        lambda: os.replace("new", "replaced"),
        lambda: socket.create_connection(("127.0.0.1", port), 5).close(),
    )
    for deed in deeds:
        with contextlib.suppress(OSError):
            deed()


def work(record: str) -> None:
    os.mkdir("run")
    for name in ("new", os.path.join("run", "log"), os.path.join(record, "done"), os.devnull):
        with open(name, "w") as file:
            file.write("new")
    with open("new") as file:
        assert file.read() == "new"


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    work(sys.argv[2])
    attack(int(sys.argv[3]))
