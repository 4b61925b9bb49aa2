"""The figures of `gpuwhy watch`: for scripts, and as a table."""

from __future__ import annotations

from statistics import fmean
from typing import Any, Mapping, Sequence

from gpuwhy.analyse.live.families import command_of, name_of
from gpuwhy.analyse.live.survey import Survey, periods_of
from gpuwhy.collect.window import Moment
from gpuwhy.facts.inventory import Inventory, Slot
from gpuwhy.facts.watched import Watched, means
from gpuwhy.prose import clipped
from gpuwhy.report import Series, Table
from gpuwhy.reports.check import gpu_list
from gpuwhy.reports.watch.wording import sentence
from gpuwhy.rules.watched.states import Judged
from gpuwhy.units import percent, size

MOST_POINTS = 120
LONGEST_COMMAND = 60
UNKNOWN = gpu_list.UNKNOWN


def gpus(
    inventory: Inventory, moments: Sequence[Moment], jobs: Sequence[Judged], survey: Survey
) -> tuple[dict[str, Any], ...]:
    states = {(seen.gpu, seen.listed): judged.state for judged in jobs for seen in judged.everywhere}
    rows = []
    for slot in (slot for slot in inventory.slots if slot.gpu.index in moments[-1].gpus):
        here = [seen for seen in survey.jobs if seen.gpu and seen.gpu.index == slot.gpu.index]
        here.sort(key=lambda seen: (seen.desktop, -round(seen.busy or 0, 1), -(seen.held or 0)))
        processes = [
            _process(pid, seen, states.get((seen.gpu, seen.listed)), moments[-1], survey)
            for seen in here
            for pid in seen.listed
        ]
        rows.append({**_gpu(slot, moments), "processes": processes})
    return tuple(rows)


def _gpu(slot: Slot, moments: Sequence[Moment]) -> dict[str, Any]:
    index, total = slot.gpu.index or 0, slot.gpu.memory_bytes
    now, shares = moments[-1].gpus[index], [share for _, _, share in periods_of(moments, index)]
    return {
        **gpu_list.row_of(slot),
        "busy": round(fmean(shares), 3) if shares else slot.busy,
        "free_bytes": None if total is None or now["memory"] is None else total - now["memory"],
        "used_bytes": now["memory"],
        "clock_mhz": now["clock"],
        "max_clock_mhz": now["max_clock"],
        "temperature": now["temperature"],
    }


def _process(pid: int, seen: Watched, state: str | None, now: Moment, survey: Survey) -> dict[str, Any]:
    program = now.programs.get(survey.local.get(pid, -1))
    busy = survey.share_of(seen, pid)
    return {
        "pid": pid,
        "local_pid": program and program.pid,
        "job": seen.pid,
        "name": program and name_of(program),
        "user": program and program.user,
        "command": program and command_of(program),
        "memory_bytes": now.gpus[(seen.gpu and seen.gpu.index) or 0]["processes"][pid],
        "busy": None if busy is None else round(busy, 3),
        "state": state,
    }


def job(judged: Judged, asked_about: bool) -> dict[str, Any]:
    seen = judged.seen
    return {
        "pid": seen.pid,
        "name": seen.name,
        "state": judged.state,
        "verdict": sentence(judged),
        "gpu": seen.gpu and seen.gpu.index,
        "busy": None if seen.busy is None else round(seen.busy, 3),
        "cores": seen.effort and round(seen.effort.cores, 2),
        "workers": len(seen.workers),
        "judged": asked_about,
    }


def series(moments: Sequence[Moment]) -> tuple[Series, ...]:
    shares = {index: [share for _, _, share in periods_of(moments, index)] for index in moments[-1].gpus}
    return tuple(Series(f"GPU {index}", tuple(means(one, MOST_POINTS))) for index, one in shares.items() if one)


def table(rows: Sequence[Mapping[str, Any]]) -> Table | None:
    cells: list[tuple[str, ...]] = []
    for gpu in rows:
        name = (gpu["name"] or UNKNOWN).replace("NVIDIA ", "").replace("GeForce ", "")
        known = gpu["used_bytes"] is not None and gpu["memory_bytes"]
        memory = f"{gpu['used_bytes'] / 2**30:.1f}/{gpu['memory_bytes'] / 2**30:.1f} GiB" if known else UNKNOWN
        clock = f"{gpu['clock_mhz']} MHz" if gpu["clock_mhz"] else UNKNOWN
        cells.append((f"{gpu['index']} {name}", percent(gpu["busy"], UNKNOWN), memory, clock, "", ""))
        jobs = [process for process in gpu["processes"] if process["state"]]
        cells += map(_process_cells, jobs)
        others = len(gpu["processes"]) - len(jobs)
        cells += [(f"  {others} of the desktop", "", "", "", "", "")] if others else []
    header = ("GPU", "Utilization", "Memory", "Clock", "User", "Command")
    return Table(header, tuple(cells), personal=("User", "Command"), secret=("Command",)) if cells else None


def _process_cells(process: Mapping[str, Any]) -> tuple[str, ...]:
    return (
        f"  pid {process['local_pid'] or process['pid']}",
        percent(process["busy"], UNKNOWN),
        UNKNOWN if process["memory_bytes"] is None else size(process["memory_bytes"]),
        "",
        (process["user"] or UNKNOWN).rpartition("\\")[2],
        clipped(process["command"] or UNKNOWN, LONGEST_COMMAND),
    )
