"""Decodes a trace a few megabytes at a time, and only the fields that are used."""

from __future__ import annotations

import itertools
import re
from typing import Any, Iterator, List, Optional, Union

import msgspec
from msgspec import Raw, Struct, field

from gpuwhy.errors import GpuwhyError
from gpuwhy.parse.source import foreign_json
from gpuwhy.parse.trace.files import cut_off

BATCH = 1 << 21  # characters
MAX_PIECE = 1 << 25  # of one event, or of all that stands before or after the events
MOST_TRIES = 3

_START = re.compile(r'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN = re.compile(r'\}\s*,\s*(?=\{\s*")')
# Some releases of the profiler write Windows paths unescaped, and words where numbers belong.
_INVALID = re.compile(r'(\\["\\]|\\u[0-9a-fA-F]{4})|(\\|[\x00-\x1f])|(?<=": )(?:N/A|-?inf|-?nan|NaN|-?Infinity)\b')
_NOTHING = Raw(b"null")


class Arguments(Struct, gc=False):
    correlation: Optional[int] = None
    device: Union[int, str, None] = None
    size: Any = field(default=None, name="bytes")
    order: Optional[int] = field(default=None, name="External id")
    sequence: Optional[int] = field(default=None, name="Sequence number")
    forward_thread: Optional[int] = field(default=None, name="Fwd thread id")
    stack: Optional[str] = field(default=None, name="Call stack")
    shapes: Raw = field(default=_NOTHING, name="Input Dims")
    types: Raw = field(default=_NOTHING, name="Input type")
    values: Raw = field(default=_NOTHING, name="Concrete Inputs")


class Event(Struct, gc=False):
    """Times are in microseconds."""

    ph: str = ""
    cat: Optional[str] = None
    name: Optional[str] = None
    pid: Union[int, str, None] = None
    tid: Union[int, str, None] = None
    ts: Optional[float] = None
    dur: Optional[float] = None
    args: Optional[Arguments] = None


class Device(Struct, rename="camel"):
    id: Optional[int] = None
    name: Optional[str] = None
    total_global_mem: Optional[int] = None
    compute_major: Optional[int] = None
    compute_minor: Optional[int] = None
    warp_size: Optional[int] = None


class Distributed(Struct):
    rank: Optional[int] = None
    world_size: Optional[int] = None


class Document(Struct, rename="camel"):
    trace_events: List[Event] = []
    device_properties: Optional[List[Device]] = None
    distributed_info: Optional[Distributed] = None


_EVENTS, _DOCUMENT = (msgspec.json.Decoder(form, strict=False) for form in (List[Event], Document))


def parts_of(blocks: Iterator[str], name: str) -> Iterator[Document]:
    """Each part has some of the events. The last also has the fields that describe the whole trace."""
    head, held, due = None, [], BATCH
    size = 0
    try:
        for block in blocks:
            held.append(block)
            size += len(block)
            if size < due:
                continue
            text = "".join(held)
            start = None if head else _START.search(text)
            if start:
                head, text = text[: start.end()], text[start.end() :]
            events, text = _whole_events(text) if head else ([], text)
            if len(text) > MAX_PIECE:
                raise _damaged(name)
            yield Document(events)
            held, size, due = [text], len(text), 2 * len(text) + BATCH
        text = "".join([head or "", *held]).strip("\ufeff \t\r\n")
        yield _last(text, name)
    except (msgspec.ValidationError, RecursionError) as error:
        raise foreign_json(name, f"its events have another form ({str(error)[:100]})") from error


def _whole_events(text: str) -> tuple[list[Event], str]:
    """What looks like the end of an event may lie within one. It is an end if all before it can be decoded."""
    ends = list(_BETWEEN.finditer(text, max(0, len(text) - BATCH // 16))) or list(_BETWEEN.finditer(text))
    for end in itertools.islice(reversed(ends), MOST_TRIES):
        try:
            return _decoded(_EVENTS, f"[{text[: end.start() + 1]}]"), text[end.end() :]
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            continue
    return [], text


def _last(text: str, name: str) -> Document:
    try:
        document: Document = (
            Document(_decoded(_EVENTS, text)) if text.startswith("[") else _decoded(_DOCUMENT, text.rstrip("\0"))
        )
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError as error:
        at = re.search(r"byte (\d+)", str(error))
        at_end = "truncated" in str(error) or (at and int(at[1]) >= len(text) - 2 and not text.endswith("}"))
        raise (cut_off(name) if at_end else _damaged(name)) from error
    return document


def _decoded(decoder: msgspec.json.Decoder[Any], text: str) -> Any:
    try:
        return decoder.decode(text)
    except msgspec.DecodeError:
        return decoder.decode(_INVALID.sub(_valid, text))


def _valid(found: re.Match[str]) -> str:
    return found[1] or ("/" if found[2] == "\\" else " " if found[2] else "null")


def _damaged(name: str) -> GpuwhyError:
    return GpuwhyError(f"{name} begins as a trace, but is damaged: part of it is not valid JSON. Export it again.")
