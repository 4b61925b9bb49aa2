"""The recorded command itself: what it was, how it ended, and what gpuwhy failed to record of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Mapping, Sequence

from gpuwhy.errors import GpuwhyError
from gpuwhy.record import events, nodes, reader
from gpuwhy.record.reader import Events, Record
from gpuwhy.record.store import SUPERVISOR_FILE


@dataclass(frozen=True)
class Run:
    folder: Path
    started: float
    command: tuple[str, ...]  # with "..." for any word that might be a secret
    repeatable: tuple[str, ...] | None  # the command as typed, if the record holds it
    chosen_gpus: str | None  # by --gpu
    seconds: float | None  # None until it has ended
    exit_code: int | None
    stopped: bool  # by --steps
    has_end: bool  # the command or the process was seen to end
    faults: tuple[tuple[str, str], ...]  # each part of gpuwhy that failed, and its error
    lacking: tuple[tuple[str, str], ...]  # what could not be measured, and the part of torch that it needs
    damaged_lines: int
    elsewhere: bool  # the job ran on another machine than gpuwhy


@dataclass(frozen=True)
class EmptyRun:
    """A command in which no process imported torch."""

    command: tuple[str, ...]
    python_started: bool
    nested: str | None  # the record of a gpuwhy that the command itself ran
    exit_code: int | None


@dataclass(frozen=True)
class Environment:
    """What the process ran with, for telling two runs apart."""

    host: str
    prefix: str
    system: str
    variables: Mapping[str, str]
    all_variables: bool  # False for an older record, for which fewer names were looked up
    torch: str | None
    cuda: str | None
    libraries: Mapping[str, str] | None  # their versions
    arguments: int | None  # a short checksum of the command's


@dataclass(frozen=True)
class Summary:
    """What a record says of itself without being analysed. A run that has not ended has no result."""

    started: float
    command: tuple[str, ...]
    result: str | None = None
    step_ms: float | None = None
    gpu_busy: float | None = None


def run_of(record: Record, process: Events) -> Run:
    manifest, left, chosen = record.manifest, record.exit, record.supervisor.last(events.Chosen)
    return Run(
        record.folder,
        manifest.started,
        tuple(manifest.command),
        tuple(manifest.repeatable or ()) or None,
        chosen.gpus if chosen else None,
        left.time - manifest.started if left else None,
        record.exit_code,
        bool(left and left.stopped),
        bool(left or process.end),
        tuple((one.part, one.error) for one in (*process.all(events.Fault), *record.supervisor.all(events.Fault))),
        tuple((one.cost, one.name) for one in process.all(events.Lacking)),
        record.damaged,
        nodes.is_elsewhere(record, process),
    )


def empty_run(folder: Path) -> EmptyRun:
    record = reader.read(folder)
    if record.damaged:  # it cannot be said that nothing imported torch
        raise GpuwhyError(f"the record in {folder} is damaged, and cannot be judged")
    nested = record.supervisor.last(events.Nested)
    command = tuple(record.manifest.command)
    return EmptyRun(command, record.python_started, nested.record if nested else None, record.exit_code)


def environment_of(record: Record, process: Events) -> Environment:
    start, torch, versions = process.start, process.last(events.Torch), process.last(events.Versions)
    return Environment(
        process.host,
        start.prefix,
        start.system,
        (process.last(events.Settings) or start).variables,
        record.manifest.host is not None,
        torch.version if torch else None,
        torch.cuda if torch else None,
        versions.of if versions else None,
        record.manifest.arguments,
    )


def summary_of(job: Sequence[Path]) -> Summary:
    """A job of several records has no result, since each record's covers only its own ranks."""
    manifest = reader.manifest_of(job[0])
    summary = Summary(manifest.started, tuple(manifest.command))
    stored = len(job) == 1 and reader.last_events(job[0] / SUPERVISOR_FILE, events.Summary).last(events.Summary)
    return (
        replace(summary, result=stored.result, step_ms=stored.step_ms, gpu_busy=stored.gpu_busy) if stored else summary
    )
