"""The programs that one command ran, in turn or side by side. Each is judged as if it had run alone."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Mapping, Sequence

from gpuwhy.analyse import gpu_readings
from gpuwhy.analyse.frames import Stacks
from gpuwhy.analyse.job import steps_of
from gpuwhy.analyse.primary import working
from gpuwhy.analyse.process import Program, Subject, machine_of, subject_of
from gpuwhy.analyse.ranks.roster import Roster
from gpuwhy.analyse.troubles import last_error
from gpuwhy.location import file_name
from gpuwhy.record import nodes, reader
from gpuwhy.record.reader import Event, Events, Record, identity

MOST_JUDGED = 24
MOST_BESIDE_RANKS = 64  # files that are read
MINOR = 0.1  # of the time in which any program took steps


def primary_of(record: Record) -> list[Subject]:
    """The program that matters most, which holds all of them. Empty if none imported torch."""
    teams = _teams(record, working(record))
    if len(teams) < 2:
        return [_subject(record, team) for team in teams]
    programs = _programs(record, teams, [])
    primary = max((program for program in programs if program.subject), key=_concern).subject
    assert primary
    return [replace(primary, programs=programs)]


def beside_ranks(primary: Subject, roster: Roster) -> Subject:
    """Add the programs that the command ran before or after its ranks."""
    folder, ranks = primary.record.folder, (*roster.members, *roster.earlier)
    taken = {rank.file for rank in ranks}
    files = [name for name in sorted(os.listdir(folder)) if reader.is_process_file(name) and name not in taken]
    record = reader.read(folder, files[:MOST_BESIDE_RANKS]) if files else None
    if not record:
        return primary
    pids = {rank.said["pid"] for rank in ranks}
    apart = [one for one in record.processes if steps_of(one) and identity(one)["parent"] not in pids]
    # A rank that is judged without its group would seem to be held up by its own waits.
    record = replace(record, processes=tuple(one for one in apart if not one.last("rank").get("joined")))
    teams = _teams(record, working(record))
    return replace(primary, programs=_programs(record, teams, [primary])) if teams else primary


def _teams(record: Record, first: list[Events]) -> list[list[Events]]:
    """Processes that do the same work side by side are one program. So are a process and those that it starts."""
    stepping = [process for process in record.processes if steps_of(process)]
    if not stepping:
        return [first] if first else []
    pids = {(process.host, identity(process)["pid"]) for process in stepping}
    rest = [process for process in stepping if (process.host, identity(process)["parent"]) not in pids]
    teams, team = [], first
    while team:
        # Those of one launcher, or of one Python, may differ in their devices by design.
        alike = [one for one in team if not _stands_alone(one) or _devices(one) == _devices(team[0])]
        teams.append(alike)
        rest = [one for one in rest if one not in alike and (_stands_alone(one) or not _overlap(one, alike[0]))]
        team = working(replace(record, processes=tuple(rest))) if rest else []
    last = max(map(_last_seen, stepping))
    later = replace(record, processes=tuple(one for one in record.processes if _began(one) > last))
    failed = [process for process in working(later) if last_error(record, process)]
    return [*teams, failed] if failed and record.supervisor.last("exit").get("code") else teams


def _stands_alone(process: Events) -> bool:
    """It is not one of `multiprocessing`'s children."""
    return not process.all("forked") and not process.last("start").get("helper")


def _devices(process: Events) -> set[str]:
    return {device.partition(":")[0] for model in process.all("model") for device in model["devices"]}


def _began(process: Events) -> float:
    return float(identity(process).get("time", 0))


def _last_seen(process: Events) -> float:
    interval = process.last("stretch")
    return float(
        process.last("end").get("time") or (interval and interval["start"] + interval["seconds"]) or _began(process)
    )


def _overlap(one: Events, other: Events) -> bool:
    return _began(one) < _last_seen(other) and _began(other) < _last_seen(one)


def _seconds(process: Events) -> float:
    return float(sum(interval["seconds"] for interval in process.all("stretch") if interval["steps"]))


def _programs(record: Record, teams: Sequence[Sequence[Events]], known: Sequence[Subject]) -> tuple[Program, ...]:
    """In the order of their starts. The `known` ones have been analysed already."""
    leaders = [*(team[0] for team in teams), *(subject.process for subject in known)]
    last, whole = max(leaders, key=_last_seen), sum(map(_seconds, leaders))
    subjects = {subject.process.file: subject for subject in known}
    urgent = sorted(teams, key=lambda team: (team[0] is not last, not team[0].all("error"), -_seconds(team[0])))
    for team in urgent[:MOST_JUDGED]:
        others = [process for other in teams if other is not team for process in other]
        subjects[team[0].file] = _subject(_as_if_alone(record, team[0], others, team[0] is last), team)
    return tuple(
        Program(_name(process), _seconds(process), _seconds(process) < MINOR * whole, subjects.get(process.file))
        for process in sorted(leaders, key=_began)
    )


def _subject(record: Record, team: Sequence[Events]) -> Subject:
    record, here = nodes.seen_from(record, team[0]), [peer for peer in team if peer.host == team[0].host]
    used = [gpu for peer in here[1:] for gpu in gpu_readings.gpus_of(peer, machine_of(record))]
    return subject_of(record, team[0], len(here), used)


class _Amended(Events):
    def __init__(self, events: Events, changes: Mapping[str, list[Event]]) -> None:
        super().__init__((), events.file)
        self._events, self._changes = events, changes

    def all(self, kind: str) -> list[Event]:
        return self._changes[kind] if kind in self._changes else self._events.all(kind)


def _as_if_alone(record: Record, process: Events, others: Sequence[Events], last: bool) -> Record:
    """The command's exit is that of its last program. What was read of one's script or Python is not another's."""
    supervisor, pid = record.supervisor, identity(process)["pid"]
    changes: dict[str, list[Event]] = {}
    if supervisor.last("source").get("of") != process.file:
        changes["source"] = [one["source"] for one in supervisor.all("program") if one["of"] == process.file]
        changes["install"] = []
    if not last and (process.all("end") or not supervisor.last("exit").get("signals")):
        well = {"code": 0, "signals": [], "asked": None, "stopped": bool(process.last("end").get("stopped"))}
        changes["exit"] = [{**left, **well} for left in supervisor.all("exit")]
    if not last:
        changes["hang"] = [one for one in supervisor.all("hang") if one["waiting"][0]["pid"] == pid]
    gone = {identity(other)["pid"] for other in others} - {pid}
    kept = [
        one for one in record.processes if one is process or not {*map(identity(one).get, ("pid", "parent"))} & gone
    ]
    return replace(record, supervisor=_Amended(supervisor, changes), processes=tuple(kept))


def _name(process: Events) -> str | None:
    stacks = Stacks(process)
    own = [stacks[event["stack"]].own for event in (*process.all("model"), *process.all("error"))]
    return next((file_name(frames[-1].file) for frames in own if frames and not frames[-1].file.startswith("<")), None)


def _concern(program: Program) -> tuple[bool, bool, bool, float]:
    assert program.subject
    return program.subject.died, not program.minor, program.subject.job.device == "cpu", program.seconds
