"""Runs a command where some system calls are refused, as Docker refuses `unshare`.

python refusing.py unshare,landlock COMMAND...
"""

import ctypes
import errno
import os
import struct
import sys

NUMBERS = {"unshare": 272, "seccomp": 317, "landlock": 444}  # on x86-64

if __name__ == "__main__":
    program = [(0x20, 0, 0, 0)]
    for name in sys.argv[1].split(","):
        program += [(0x15, 0, 1, NUMBERS[name]), (6, 0, 0, 0x50000 | errno.EPERM)]
    program.append((6, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *one) for one in program))
    libc = ctypes.CDLL(None)
    assert not libc.prctl(38, 1, 0, 0, 0)
    assert not libc.prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)
    os.execvp(sys.argv[2], sys.argv[2:])
