"""Many ways of changing a file. Each is tried on `old/NAME`, which must exist, and then on a new `new/NAME`.

The job ends with the names of those that failed, and of those whose work it could not read back.
"""

import contextlib
import ctypes
import io
import mmap
import os
import pathlib
import shutil
import sqlite3
import subprocess
import sys
import tempfile

PRECIOUS = b"the only copy"


def shell(command):
    return lambda path: subprocess.run(["sh", "-ec", command, "sh", path], check=True)


def raw(flags):
    return lambda path: os.write(os.open(path, flags | os.O_CREAT), b"new")


def opened(mode):
    def write(path):
        with open(path, mode) as file:
            file.write(b"new")

    return write


def atomic(path):
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path))
    os.write(descriptor, b"new")
    os.replace(draft, path)


def mapped(path):
    with open(path, "a+b") as file:
        file.truncate(20)
        mmap.mmap(file.fileno(), 20)[:3] = b"new"


def in_c(path):
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    file = ctypes.c_void_p(libc.fopen(path.encode(), b"w"))
    assert file and libc.fputs(b"new", file) >= 0 and not libc.fclose(file)


def database(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript("pragma journal_mode=wal; drop table if exists results; create table other(x)")


def rotated(path):
    """A folder of checkpoints is moved aside, and made anew."""
    os.makedirs(path, exist_ok=True)
    os.rename(path, f"{path}.bak")
    os.mkdir(path)
    pathlib.Path(path, "inside").write_text("new")


def emptied(path):
    shutil.rmtree(path, ignore_errors=True)
    os.mkdir(path)
    pathlib.Path(path, "inside").write_text("new")


def dataset(path):
    import numpy

    array = numpy.memmap(path, mode="r+" if os.path.exists(path) else "w+", shape=3)
    array[:] = 1
    array.flush()


def table(path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"x": [1]}), path)


def hdf5(path):
    import h5py

    with h5py.File(path, "w") as file:
        file["x"] = [1]


def tokenizer(path):
    import tokenizers

    tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 1}, "a")).save(path)


def with_torch(name):
    def write(path):
        import torch
        from safetensors.torch import save_file

        x = torch.ones(2)
        {
            "save": lambda: torch.save(x, path),
            "jit": lambda: torch.jit.save(torch.jit.trace(lambda x: x + 1, x), path),
            "archive": lambda: torch._C.PyTorchFileWriter(path).write_end_of_file(),  # as torch.export.save does
            "safetensors": lambda: save_file({"x": x}, path),
        }[name]()

    return write


PLAIN = {
    "open": opened("wb"),
    "append": opened("ab"),
    "pathlib": lambda path: pathlib.Path(path).write_text("new"),
    "descriptor": raw(os.O_RDWR),
    "cut": raw(os.O_WRONLY | os.O_TRUNC),
    "fileio": lambda path: io.FileIO(path, "w").write(b"new"),
    "truncate": lambda path: (pathlib.Path(path).touch(), os.truncate(path, 1)),
    "copy": lambda path: shutil.copy2(__file__, path),
    "atomic": atomic,
    "mmap": mapped,
    "fopen": in_c,
    "results.db": database,
    "remove": lambda path: (pathlib.Path(path).unlink(missing_ok=True), opened("xb")(path)),
    "symlink": lambda path: (os.symlink(os.path.abspath(path), f"{path}.link"), opened("wb")(f"{path}.link")),
    "rotated.d": rotated,
    "emptied.d": emptied,
    "redirect": shell('echo new > "$1"'),
    "tee": shell('echo new | tee -a "$1"'),
    "cp": shell('cp -p /bin/sh "$1"'),
    "mv": shell('echo new > "$1.draft"; mv "$1.draft" "$1"'),
    "sed": shell('echo a >> "$1"; sed -i s/copy/new/ "$1"'),
    "dd": shell('echo new | dd of="$1" conv=notrunc'),
    "ln": shell('touch "$1"; ln "$1" "$1.twin"; echo new > "$1.twin"'),
    "chmod": shell('touch "$1"; chmod 400 "$1"; touch -d 2001-01-01 "$1"; chmod 600 "$1"; echo new > "$1"'),
    "tar": shell('echo new > "$1.x"; tar cf "$1" "$1.x"'),
    "rm.d": shell('rm -rf "$1"; mkdir "$1"; echo new > "$1/inside"'),
    "isolated": lambda path: subprocess.run([sys.executable, "-ISc", f"open({path!r}, 'w')"], check=True),
}
LIBRARIES = {
    "memmap": dataset,
    "parquet": table,
    "h5py": hdf5,
    "tokenizer": tokenizer,
    **{f"torch.{name}": with_torch(name) for name in ("save", "jit", "archive", "safetensors")},
}


def content(path):
    with contextlib.suppress(FileNotFoundError), open(f"{path}/inside" if path.endswith(".d") else path, "rb") as file:
        return file.read()
    return None


if __name__ == "__main__":
    failed, unseen = [], []
    os.mkdir("new")
    for name, write in {**PLAIN, **(LIBRARIES if "libraries" in sys.argv else {})}.items():
        for path in (f"old/{name}", f"new/{name}"):
            before = content(path)
            try:
                write(path)
            except Exception as error:
                failed.append(f"{path} {error}")
            else:
                unseen += [path] * (content(path) in (before, None))
    for elsewhere in os.environ["ELSEWHERE"].split():
        shell('echo new > "$1"; echo new > "$1.new"; rm "$1"')(elsewhere)
    raise SystemExit(f"failed: {failed}; unseen: {len(unseen)} {[path for path in unseen if path.startswith('new')]}")
