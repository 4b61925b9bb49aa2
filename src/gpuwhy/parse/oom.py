"""The figures in every form of torch's out-of-memory message."""

from __future__ import annotations

import re
from typing import Any

from gpuwhy.facts.memory import OutOfMemory

_SCALES = {"b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_SIZE = r"(\d{1,15}(?:[.,]\d{1,3})?(?:bytes|[kmgt]i?b))"
_NO_LIMIT = 1 << 60
_SMALLEST_GPU, _LARGEST_GPU = 128 << 20, 2 << 40  # any other total is a misread

# Against squeezed text. The forms: in brackets (1.0 to 2.0), in sentences (2.1 on), and the async backend's lines.
_FIELDS = {
    "requested": rf"(?:triedtoallocate|requested(?:size)?:){_SIZE}",
    "total": rf"{_SIZE}totalcapacity|totalcapaci?tyof{_SIZE}|devicelimit:{_SIZE}",
    "free": rf"{_SIZE}(?:is)?free(?!\(acc)|free\(accordingtocuda\):{_SIZE}",
    "allocated": rf"{_SIZE}(?:alreadyallocated|isallocatedbypytorch)|currentlyallocated:{_SIZE}",
    "cached": rf"{_SIZE}(?:cached|isreservedbypytorch)",
    "reserved": rf"{_SIZE}reservedintotal",
    "allowed": rf"{_SIZE}allowed|memoryfraction\):{_SIZE}",
    "own": rf"thisprocesshas{_SIZE}",
}


def size_of(text: str) -> int:
    unit = text.lstrip("0123456789.,")
    return round(float(text[: -len(unit)].replace(",", ".")) * _SCALES[unit[0]])


def read(message: str) -> tuple[OutOfMemory, int]:
    """The figures of one squeezed message, and where the last of them ends."""
    values: dict[str, Any] = {}
    end = 0
    for name, pattern in _FIELDS.items():
        match = re.search(pattern, message)
        if match:
            values[name] = size_of(match[match.lastindex or 0])
            end = max(end, match.end())
    if "morethan1eb" in message[:80]:
        values["requested"] = _NO_LIMIT
    reserved = values.pop("reserved", None)
    if reserved is not None and "allocated" in values:
        values["cached"] = max(0, reserved - values["allocated"])
    for name in ("allowed", "own"):  # NVML's "not available" and torch's "no limit" are both 2**64 bytes
        if values.get(name, 0) >= _NO_LIMIT:
            del values[name]
    if not _SMALLEST_GPU <= values.get("total", 0) <= _LARGEST_GPU or values.get("free", 0) > values["total"]:
        values.pop("total", None)
    index = re.search(r"(?:gpu|ondevice)(\d{1,2})(?:;|has|would)", message)
    listed = [(int(pid), size_of(size)) for pid, size in re.findall(rf"process(\d{{1,9}})has{_SIZE}", message)]
    in_sentences = "totalcapacityof" in message or "totalcapactyof" in message
    in_brackets = not in_sentences and "total" in values and "devicelimit" not in message
    figures = OutOfMemory(
        gpu=int(index[1]) if index else None,
        processes=tuple((pid, size) for pid, size in listed if size < _NO_LIMIT),
        expandable=True if in_sentences else False if in_brackets else None,
        splittable=True if in_sentences or "max_split" in message else False if "cached)" in message else None,
        **values,
    )
    return figures, end
