"""`gpuwhy show --list`: the runs that are kept, from what each record says of itself."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Sequence

from gpuwhy.analyse.run import summary_of
from gpuwhy.errors import GpuwhyError
from gpuwhy.record import nodes
from gpuwhy.report import Report, Table
from gpuwhy.units import counted, duration, moment, percent

_HEADER = ("Name", "Started", "Command", "Step", "Utilization", "Result")


def listing(root: Path) -> Report:
    runs, unreadable = [], []
    for job in reversed(nodes.jobs_in(root)):
        try:
            runs.append(_run(job))
        except GpuwhyError as error:
            unreadable.append(str(error))
    return Report(
        "unknown",
        f"{counted(len(runs), 'run')} {'is' if len(runs) == 1 else 'are'} kept in {root}, the latest last.",
        metrics={"runs": runs},
        unknown=tuple(unreadable),
        notes=("Give show or compare a name, or enough of its beginning. For a folder of your own: FOLDER/NAME.",),
        table=Table(_HEADER, tuple(map(_cells, runs))) if runs else None,
    )


def _run(job: Sequence[Path]) -> dict[str, Any]:
    summary = summary_of(job)
    return {
        "record": str(job[0]),
        "name": job[0].name,
        "started": summary.started,
        "command": " ".join(summary.command),
        "records": len(job),
        "step_ms": summary.step_ms,
        "gpu_busy": summary.gpu_busy,
        "result": summary.result,
    }


def _cells(run: dict[str, Any]) -> tuple[str, ...]:
    step = duration(run["step_ms"] / 1000) if run["step_ms"] else ""
    result = f"{run['records']:,} records" if run["records"] > 1 else run["result"] or ""
    return run["name"], moment(run["started"]), run["command"], step, percent(run["gpu_busy"]), result
