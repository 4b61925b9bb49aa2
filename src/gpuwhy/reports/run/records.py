"""`gpuwhy show --list`: the runs that are kept, from what each record says of itself."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Sequence

from gpuwhy.errors import GpuwhyError
from gpuwhy.record import nodes, reader
from gpuwhy.record.damage import minding_damage
from gpuwhy.record.tails import last_events
from gpuwhy.record.writer import SUPERVISOR_FILE
from gpuwhy.report import Report, Table
from gpuwhy.units import counted, duration, moment, percent

_HEADER = ("Name", "Started", "Command", "Step", "Busy", "Result")


def listing(root: Path) -> Report:
    runs, rows, unreadable = [], [], []
    for job in reversed(nodes.jobs_in(root)):
        try:
            with minding_damage(job):
                run = _run(job)
                rows.append(_cells(run))
            runs.append(run)
        except GpuwhyError as error:
            unreadable.append(str(error))
    return Report(
        "unknown",
        f"{counted(len(runs), 'run')} {'is' if len(runs) == 1 else 'are'} kept in {root}, the latest last.",
        metrics={"runs": runs},
        unknown=tuple(unreadable),
        notes=("Give show or compare a name, or enough of its beginning. For a folder of your own: FOLDER/NAME.",),
        table=Table(_HEADER, tuple(rows)) if runs else None,
    )


def _run(job: Sequence[Path]) -> dict[str, Any]:
    """One record's summary does not speak for a job of several."""
    folder, manifest = job[0], reader.manifest_of(job[0])
    summary = last_events(folder / SUPERVISOR_FILE, ("summary",))["summary"] if len(job) == 1 else {}
    return {
        "record": str(folder),
        "name": folder.name,
        "started": manifest["started"],
        "command": " ".join(manifest.get("command") or ()),
        "records": len(job),
        **{key: summary.get(key) for key in ("step_ms", "gpu_busy", "result")},
    }


def _cells(run: dict[str, Any]) -> tuple[str, ...]:
    step = duration(run["step_ms"] / 1000) if run["step_ms"] else ""
    result = f"{run['records']:,} records" if run["records"] > 1 else run["result"] or ""
    return run["name"], moment(run["started"]), run["command"], step, percent(run["gpu_busy"]), result
