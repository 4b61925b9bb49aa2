"""The recorded command itself: what it was, how it ended, and what gpuwhy failed to record of it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from gpuwhy.record import nodes, reader
from gpuwhy.record.reader import Events, Record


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


def run_of(record: Record, process: Events) -> Run:
    manifest, left = record.manifest, record.supervisor.last("exit")
    return Run(
        record.folder,
        manifest["started"],
        tuple(manifest.get("command") or ()),
        tuple(manifest.get("repeatable") or ()) or None,
        record.supervisor.last("chosen").get("cards"),
        left["time"] - manifest["started"] if left else None,
        left.get("code"),
        bool(left.get("stopped")),
        bool(left or process.all("end")),
        tuple((fault["part"], fault["error"]) for fault in (*process.all("fault"), *record.supervisor.all("fault"))),
        tuple((lack["cost"], lack["name"]) for lack in process.all("lacking")),
        record.damaged,
        nodes.is_elsewhere(record, process),
    )


def empty_run(folder: Path) -> EmptyRun:
    record = reader.read(folder)
    return EmptyRun(
        tuple(record.manifest.get("command") or ()),
        record.python_started,
        record.supervisor.last("nested").get("record"),
        record.supervisor.last("exit").get("code"),
    )
