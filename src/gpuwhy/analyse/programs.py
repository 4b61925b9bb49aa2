"""The programs that one command ran, in turn or side by side. Each is judged as if it had run alone."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Sequence

from msgspec import structs

from gpuwhy.analyse import gpu_readings
from gpuwhy.analyse.frames import Stacks
from gpuwhy.analyse.job import steps_of
from gpuwhy.analyse.process import Program, Subject, machine_of, subject_of
from gpuwhy.analyse.ranks.roster import Roster
from gpuwhy.analyse.steady import steady_part
from gpuwhy.analyse.symptoms import last_error
from gpuwhy.location import file_name
from gpuwhy.record import events, nodes, reader
from gpuwhy.record.reader import Events, Record

_OF_LAUNCHERS = ("CalledProcessError", "ChildFailedError", "ProcessRaisedException", "ProcessExitedException")
MOST_JUDGED = 24
MOST_BESIDE_RANKS = 64  # files that are read
MINOR = 0.1  # of the time in which any program took steps


def primary_of(record: Record) -> list[Subject]:
    """The program that matters most, with the others in its `programs`. Empty if none imported torch."""
    teams = _teams(record, _working(record))
    if len(teams) < 2:
        return [_subject(record, team) for team in teams]
    programs = _programs(record, teams, [])
    primary = max((program for program in programs if program.subject), key=_concern).subject
    assert primary
    return [replace(primary, programs=programs)]


def beside_ranks(primary: Subject, roster: Roster) -> Subject:
    """Add the programs that the command ran before or after its ranks."""
    folder, ranks = primary.record.folder, (*roster.members, *roster.earlier)
    taken = {rank.tail.file for rank in ranks}
    files = [name for name in sorted(os.listdir(folder)) if reader.is_process_file(name) and name not in taken]
    record = reader.read(folder, files[:MOST_BESIDE_RANKS]) if files else None
    if not record:
        return primary
    pids = {rank.status.pid for rank in ranks}
    apart = [one for one in record.processes if steps_of(one) and one.identity.parent not in pids]
    # A rank that is judged without its group would seem to be held up by its own waits.
    record = replace(
        record, processes=tuple(one for one in apart if not any(rank.joined for rank in one.all(events.Rank)))
    )
    teams = _teams(record, _working(record))
    return replace(primary, programs=_programs(record, teams, [primary])) if teams else primary


def _working(record: Record) -> list[Events]:
    """The processes that took steps side by side, the most idle first, since those that wait for it look busy.

    If none took steps, the one that best shows why.
    """
    peers = _peers(record)
    if len(peers) > 1:
        return sorted(peers, key=lambda process: (not last_error(record, process), -_idle_seconds(process)))
    failed = {process: error for process in record.processes if (error := last_error(record, process))}
    # A launcher imports torch too, and fails after its job has. Spawned workers fail after their script began.
    launched = [process for process, error in failed.items() if error.kind not in _OF_LAUNCHERS] or list(failed)
    on_gpu = [process for process in record.processes if process.all(events.CudaStart)]
    return [*peers, *launched, *on_gpu[::-1], *record.processes[::-1]][:1]


def _peers(record: Record) -> list[Events]:
    """The process that took most steps, and those that took about as many at the same time."""

    def period(process: Events) -> tuple[float, float]:
        ends = [interval.end for interval in process.all(events.Interval)] or [0.0]
        return min(ends), max(ends)

    stepping = [process for process in record.processes if steps_of(process)]
    if not stepping:
        return []
    longest = max(stepping, key=lambda process: (not process.end or process.end.trained > 0, steps_of(process)))
    start, end = period(longest)
    alike = [process for process in stepping if steps_of(process) >= steps_of(longest) / 2]
    return [process for process in alike if period(process)[0] <= end and period(process)[1] >= start]


def _idle_seconds(process: Events) -> float:
    return sum(row.idle for interval in steady_part(process).intervals for row in interval.sites)


def _teams(record: Record, first: list[Events]) -> list[list[Events]]:
    """The processes of each program: those that do the same work side by side, with those that they start."""
    stepping = [process for process in record.processes if steps_of(process)]
    if not stepping:
        return [first] if first else []
    pids = {(process.host, process.identity.pid) for process in stepping}
    rest = [process for process in stepping if (process.host, process.identity.parent) not in pids]
    teams, team = [], first
    while team:
        # Those of one launcher, or of one Python, may differ in their devices by design.
        alike = [one for one in team if not _stands_alone(one) or _devices(one) == _devices(team[0])]
        teams.append(alike)
        rest = [one for one in rest if one not in alike and (_stands_alone(one) or not _overlap(one, alike[0]))]
        team = _working(replace(record, processes=tuple(rest))) if rest else []
    last = max(map(_last_seen, stepping))
    later = replace(record, processes=tuple(one for one in record.processes if _began(one) > last))
    failed = [process for process in _working(later) if last_error(record, process)]
    return [*teams, failed] if failed and record.exit_code else teams


def _stands_alone(process: Events) -> bool:
    """Whether it is not one of `multiprocessing`'s children."""
    return not process.all(events.Forked) and not process.start.helper


def _devices(process: Events) -> set[str]:
    return {device.partition(":")[0] for model in process.all(events.Model) for device in model.devices}


def _began(process: Events) -> float:
    return process.identity.time


def _last_seen(process: Events) -> float:
    interval = process.last(events.Interval)
    return process.end.time if process.end else interval.end if interval else _began(process)


def _overlap(one: Events, other: Events) -> bool:
    return _began(one) < _last_seen(other) and _began(other) < _last_seen(one)


def _seconds(process: Events) -> float:
    return sum(interval.seconds for interval in process.all(events.Interval) if interval.steps)


def _programs(record: Record, teams: Sequence[Sequence[Events]], known: Sequence[Subject]) -> tuple[Program, ...]:
    """In the order of their starts. The `known` ones have been analysed already."""
    leaders = [*(team[0] for team in teams), *(subject.process for subject in known)]
    last, whole = max(leaders, key=_last_seen), sum(map(_seconds, leaders))
    subjects = {subject.process.file: subject for subject in known}
    urgent = sorted(teams, key=lambda team: (team[0] is not last, not team[0].all(events.Error), -_seconds(team[0])))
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


def _as_if_alone(record: Record, process: Events, others: Sequence[Events], last: bool) -> Record:
    """The record without what belongs to other programs. The command's exit is that of the `last` one."""
    pid, source = process.identity.pid, record.supervisor.last(events.Source)
    ended_well = not last and (process.end or not (record.exit and record.exit.signals))
    stopped = bool(process.end and process.end.stopped)
    own: list[events.Event] = []
    for event in record.supervisor:
        if isinstance(event, (events.Source, events.InstallFacts)) and not (source and source.of == process.file):
            continue
        if isinstance(event, events.Hang) and not last and event.waiting[0].pid != pid:
            continue
        if isinstance(event, events.Exit) and ended_well:
            event = structs.replace(event, code=0, signals=[], asked=None, stopped=stopped)
        own.append(event)
    gone = {other.identity.pid for other in others} - {pid}
    kept = [one for one in record.processes if one is process or not {one.identity.pid, one.identity.parent} & gone]
    return replace(record, supervisor=Events(own), processes=tuple(kept))


def _name(process: Events) -> str | None:
    stacks = Stacks(process)
    placed: list[events.Model | events.Error] = [*process.all(events.Model), *process.all(events.Error)]
    own = [stacks[event.stack].own for event in placed]
    return next((file_name(frames[-1].file) for frames in own if frames and not frames[-1].file.startswith("<")), None)


def _concern(program: Program) -> tuple[bool, bool, bool, float]:
    assert program.subject
    return program.subject.died, not program.minor, program.subject.job.device == "cpu", program.seconds
