"""Files and streams, read as text in blocks, whatever their encoding. What is not text is refused."""

from __future__ import annotations

import codecs
import json
import re
from itertools import chain
from typing import Any, BinaryIO, Iterable, Iterator

from gpuwhy.decoding import encoding_of
from gpuwhy.errors import GpuwhyError

BLOCK = 1 << 18
MAX_SIZE = 500_000_000  # bytes of one file, or characters of a string
MAX_NOTEBOOK = 40_000_000  # characters; a larger notebook is read as plain text

_PICTURE = (
    "is a picture, and gpuwhy reads only text. Copy the text itself from the terminal, or run `gpuwhy check` on the "
    "machine with the trouble."
)
_KINDS = (
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|BM.{4}\0\0\0\0|II\*\0|MM\0\*|.{4}ftyp(?:hei|avi|mif)", _PICTURE),
    (rb"%PDF-", "is a PDF, not text. Copy the text out of it."),
    (
        rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
        "is compressed, and not a trace from torch.profiler. Unpack it first, or pipe it in through zcat.",
    ),
    (rb"PK\x03\x04", "is a zip archive (or a checkpoint, document or workbook), not text. Give the log or a CSV."),
)


def too_large(name: str) -> GpuwhyError:
    return GpuwhyError(
        f"{name} is larger than the limit of {MAX_SIZE // 1_000_000} MB. Give its end, where the error is: "
        "`tail -c 100000000 FILE | gpuwhy explain`."
    )


def foreign_json(name: str, why: str) -> GpuwhyError:
    return GpuwhyError(
        f"{name} is JSON, but not a trace from torch.profiler: {why}. `prof.export_chrome_trace(path)` writes one."
    )


def blocks_of_stream(stream: BinaryIO, name: str) -> Iterator[str]:
    return _without_notebook(decoded(stream, name, MAX_SIZE))


def blocks_of_text(text: str) -> Iterator[str]:
    if len(text) > MAX_SIZE:
        raise too_large("The text")
    return _without_notebook(text[at : at + BLOCK] for at in range(0, len(text), BLOCK))


def is_trace(first: str) -> bool:
    """Whether a first block is that of a trace in Chrome's format, which torch.profiler writes."""
    if re.match(r"\ufeff?\s{0,100}\{\s*\"", first):
        return re.search(r'"(?:traceEvents|deviceProperties)"\s{0,9}:\s{0,9}\[', first) is not None
    return re.match(r'\ufeff?\s{0,100}\[\s*\{.{0,2000}?"ph"\s{0,9}:', first, re.DOTALL) is not None


def decoded(stream: BinaryIO, name: str, limit: int) -> Iterator[str]:
    data = stream.read(BLOCK)
    for signature, complaint in _KINDS:
        if re.match(signature, data, re.DOTALL):
            raise GpuwhyError(f"{name} {complaint}")
    decoder = codecs.getincrementaldecoder(encoding_of(_whole_characters(data)))("replace")
    size = 0
    while data:
        text = decoder.decode(data)
        if not size and _is_binary(text[:8192]):
            raise GpuwhyError(f"{name} is binary, not text. Give the error, the log or a tool's output.")
        size += len(data)
        if size > limit:
            raise too_large(name)
        yield text
        data = stream.read(BLOCK)


def _whole_characters(block: bytes) -> bytes:
    """A full block may end inside a character, so it is cut back to an ASCII byte at a multiple of 4."""
    ends = range(BLOCK - 4, 0, -4) if len(block) == BLOCK else ()
    return block[: next((end for end in ends if block[end] < 0x80), None)]


def _is_binary(text: str) -> bool:
    """A log may hold NULs, where a crash left a gap or PowerShell appended UTF-16, but little else that is no text."""
    controls = len(re.findall(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]", text))
    return controls > max(1, 0.02 * len(text)) or text.count("\0") > 0.6 * len(text)


def _without_notebook(blocks: Iterator[str]) -> Iterator[str]:
    first = next(blocks, "")
    held = [first]
    if re.match(r"\ufeff?\s{0,100}\{", first) and re.search(r'"(?:cells|nbformat)"\s{0,9}:', first):
        size = len(first)
        for block in blocks:
            held.append(block)
            size += len(block)
            if size > MAX_NOTEBOOK:
                break
        else:
            text = _notebook("".join(held))
            held = held if text is None else [text[at : at + BLOCK] for at in range(0, len(text), BLOCK)]
    yield from chain(held, blocks)


def _notebook(text: str) -> str | None:
    """Each cell's source and then its outputs, or None where the JSON is damaged."""
    try:
        return "\n".join(part for cell in json.loads(text.lstrip("\ufeff"))["cells"] for part in _cell(cell))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def _cell(cell: Any) -> Iterable[str]:
    yield "".join(cell.get("source", ""))
    for output in cell.get("outputs", ()):
        yield "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
        if "ename" in output:
            yield "\n".join(output.get("traceback") or [f"{output['ename']}: {output.get('evalue')}"])
