"""Has chosen system calls of a trial wait for an answer from outside. If none can come, they fail."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import platform
import struct
from dataclasses import dataclass
from typing import Mapping, Sequence, Tuple

from gpuwhy.tune.barrier.linux import libc

_X86 = (
    "open=2 connect=42 sendto=44 truncate=76 rename=82 mkdir=83 rmdir=84 creat=85 link=86 unlink=87 symlink=88 "
    "chmod=90 fchmod=91 chown=92 fchown=93 lchown=94 utime=132 setxattr=188 lsetxattr=189 fsetxattr=190 "
    "removexattr=197 lremovexattr=198 fremovexattr=199 utimes=235 openat=257 mkdirat=258 fchownat=260 futimesat=261 "
    "unlinkat=263 renameat=264 linkat=265 symlinkat=266 fchmodat=268 utimensat=280 renameat2=316 seccomp=317"
)
_ARM = (
    "setxattr=5 lsetxattr=6 fsetxattr=7 removexattr=14 lremovexattr=15 fremovexattr=16 mkdirat=34 unlinkat=35 "
    "symlinkat=36 linkat=37 renameat=38 truncate=45 fchmod=52 fchmodat=53 fchownat=54 fchown=55 openat=56 utimensat=88 "
    "connect=203 sendto=206 renameat2=276 seccomp=277"
)
_EVERYWHERE = "fchmodat2=452 setxattrat=463 removexattrat=466"
_ARCH, _LISTED = {"x86_64": (0xC000003E, _X86), "aarch64": (0xC00000B7, _ARM)}.get(platform.machine(), (0, ""))
NUMBERS = {name: int(number) for name, number in (one.split("=") for one in f"{_LISTED} {_EVERYWHERE}".split())}
_NAMES = {number: name for name, number in NUMBERS.items()}

_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
EQUALS, EXCEEDS, IS_BELOW, HAS_BITS = (0x15, 0, 1), (0x25, 0, 1), (0x35, 1, 0), (0x45, 0, 1)  # each with its two jumps
_ALLOW, _ASK = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _KEEP_SPECULATION, _NOT_INTERRUPTED = 1, 8, 4, 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_GO_ON = _WAKE_ON_THIS_CORE = 1

Test = Tuple[int, Tuple[int, int, int], int]  # an argument's position, a comparison, and a value


def install(asked: Mapping[str, Sequence[Test]]) -> int:
    """Call in the trial's first process. A call waits if it has no tests, or passes one. Return where to listen."""
    if not _ARCH:
        raise OSError(errno.ENOSYS, f"the system calls of {platform.machine()} are not known")
    program = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 1, 0, _ARCH), (_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 0)]
    for name in asked.keys() & NUMBERS.keys():
        block = []
        for position, comparison, value in asked[name]:
            block += [(_LOAD, 0, 0, 16 + 8 * position), (*comparison, value), (_RETURN, 0, 0, _ASK)]
        block.append((_RETURN, 0, 0, _ALLOW if block else _ASK))
        program += [(_JUMP_IF_EQUAL, 0, len(block), NUMBERS[name]), *block]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *one) for one in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    flags = _NEW_LISTENER | _KEEP_SPECULATION  # an older kernel would slow the job down, against side channels
    try:
        return libc.call("syscall", NUMBERS["seccomp"], _SET_FILTER, flags | _NOT_INTERRUPTED, header)
    except OSError:  # before Linux 5.19
        return libc.call("syscall", NUMBERS["seccomp"], _SET_FILTER, flags, header)


def hurry(listener: int) -> None:
    try:
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)
    except OSError:  # before Linux 6.6
        return


@dataclass(frozen=True)
class Call:
    listener: int
    identity: int
    pid: int
    name: str
    arguments: tuple[int, ...]

    @classmethod
    def next_of(cls, listener: int) -> Call:
        data = bytearray(80)
        fcntl.ioctl(listener, _RECEIVE, data)
        identity, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", data)
        return cls(listener, identity, pid, _NAMES[number], tuple(arguments))

    def number(self, position: int) -> int:
        """An argument that is an `int`."""
        return ctypes.c_int(self.arguments[position]).value

    def data(self, position: int, size: int) -> bytes:
        """What an argument points to. It is shorter where the process's memory ends."""
        memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, self.arguments[position] & (1 << 56) - 1)
        finally:
            os.close(memory)

    def text(self, position: int) -> str:
        return os.fsdecode(self.data(position, 4096).partition(b"\0")[0]) if self.arguments[position] else ""

    def give(self, descriptor: int, flags: int) -> int:
        """Return its number in the process that waits."""
        request = struct.pack("QIIII", self.identity, 0, descriptor, 0, flags & os.O_CLOEXEC)
        return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, bytearray(request)))

    def answer(self, result: int | None, error: int = 0) -> None:
        """With neither, the kernel goes on with the call."""
        goes_on = _GO_ON if result is None and not error else 0
        fcntl.ioctl(self.listener, _SEND, bytearray(struct.pack("QqiI", self.identity, result or 0, -error, goes_on)))
