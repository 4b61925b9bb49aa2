"""Trace files, plain or in gzip, and the folders that hold them."""

from __future__ import annotations

import gzip
import os
import zlib
from contextlib import contextmanager
from typing import BinaryIO, Iterator, cast

from gpuwhy.errors import GpuwhyError
from gpuwhy.parse import source

MAX_SIZE = 2_000_000_000  # bytes, unpacked
SUFFIXES = (".json", ".json.gz")
SAMPLE = 32 << 20  # unpacked bytes, from which the size of the rest is projected
WRAPS = 1 << 32  # gzip states a size modulo this


def traces_in(name: str) -> list[str]:
    """The file itself if it is a trace, or a folder's traces. Whatever cannot be read is none."""
    try:
        inside = sorted(os.listdir(name)) if os.path.isdir(name) else None
    except OSError:
        return []
    paths = [name] if inside is None else [os.path.join(name, one) for one in inside if one.lower().endswith(SUFFIXES)]
    return [path for path in paths if os.path.isfile(path) and _is_trace(path)]


def _is_trace(path: str) -> bool:
    try:
        with _opened(path) as (_, unpacked):
            return source.is_trace(next(source.decoded(unpacked, path, MAX_SIZE), ""))
    except (GpuwhyError, OSError):
        return False
    except (EOFError, zlib.error):
        return path.lower().endswith(SUFFIXES)  # reading it will say what is wrong


def blocks_of(path: str) -> Iterator[str]:
    try:
        with _opened(path) as (file, unpacked):
            on_disk = os.fstat(file.fileno()).st_size
            stated = on_disk if unpacked is file else _stated_size(file)
            for block in source.decoded(unpacked, path, 2 * MAX_SIZE):
                done = unpacked.tell()
                projected = done * on_disk / file.tell()
                # A gzip file that was cut off states any size, so its beginning must bear the size out.
                is_sure = unpacked is file or (done >= SAMPLE and projected > MAX_SIZE / 2)
                if done > MAX_SIZE or (is_sure and (stated > MAX_SIZE or projected > stated + WRAPS / 2)):
                    raise _too_large(path)
                yield block
    except EOFError as error:
        raise cut_off(path) from error
    except (zlib.error, gzip.BadGzipFile) as error:
        raise GpuwhyError(f"{path} is a damaged gzip file ({error}). Copy or export it again.") from error
    except OSError as error:
        raise GpuwhyError(f"cannot read {path}: {error.strerror}.") from error


@contextmanager
def _opened(path: str) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    with open(path, "rb") as file:
        yield file, cast(BinaryIO, gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file


def _stated_size(file: BinaryIO) -> int:
    file.seek(max(0, file.seek(0, os.SEEK_END) - 4))
    size = int.from_bytes(file.read(), "little")
    file.seek(0)
    return size


def _too_large(path: str) -> GpuwhyError:
    return GpuwhyError(
        f"{path} holds more than the limit of {MAX_SIZE / 1e9:g} GB for a trace. Profile fewer steps: "
        "`schedule=torch.profiler.schedule(wait=5, warmup=2, active=3, repeat=1)`."
    )


def cut_off(name: str) -> GpuwhyError:
    return GpuwhyError(
        f"{name} is truncated: the trace breaks off before its end. The job may have been stopped while writing it, "
        "or the copy is incomplete."
    )
