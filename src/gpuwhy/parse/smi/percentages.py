"""GPU utilization with no header: what grep left of `nvidia-smi -q -l`, and gpustat's rows."""

from __future__ import annotations

from gpuwhy.facts.logs import Reading
from gpuwhy.parse.paste import Paste
from gpuwhy.parse.smi.sheet import MIB, Sheet

MIN_ROWS = 5

_GPUSTAT = r"(?:\[(\d{1,2})\] [\w\s.-]{2,40}? )?(\d{2,3})['?]c, (?:\d{1,3} %, )?(\d{1,3}) % (\d{1,6}) / \d{1,6} mb"
_LABELLED = r"\bgpu(?:[\s_-]?(?:util(?:i[sz]ation)?|usage|load))? [:=] (\d{1,3})(?:\.\d{1,3})? %"


def read(paste: Paste, sheet: Sheet) -> None:
    if sheet.traces or not paste.has("%"):
        return
    gpus: dict[str | None, list[Reading]] = {}
    for row in paste.all(_GPUSTAT, None) if paste.has(" mb") else ():
        reading = Reading(int(row[3]) / 100, int(row[4]) * MIB, int(row[2]))
        gpus.setdefault(row[1] and f"GPU {row[1]}", []).append(reading)
        paste.quote("samples", *row.span())
    for row in () if gpus else paste.all(_LABELLED, None):
        gpus.setdefault(None, []).append(Reading(int(row[1]) / 100))
        paste.quote("samples", *row.span())
    for label, readings in gpus.items():
        if len(readings) >= MIN_ROWS:
            sheet.add(label, readings)
