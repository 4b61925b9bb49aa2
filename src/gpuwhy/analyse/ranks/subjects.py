"""Analyses a few ranks of a job in full, and joins them with the totals of the rest."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, Mapping, Sequence

from gpuwhy.analyse import gpu_readings
from gpuwhy.analyse.process import Subject, machine_of, subject_of
from gpuwhy.analyse.ranks.roster import Roster
from gpuwhy.facts.job import Crash
from gpuwhy.facts.machine import Gpu
from gpuwhy.facts.ranks import Group, Rank
from gpuwhy.record import events, nodes, reader
from gpuwhy.record.reader import Events, Record

MOST_HELPERS = 16  # of one node


def read_ranks(roster: Roster, numbers: Sequence[int]) -> dict[int, tuple[Record, Events]]:
    """Each of these ranks, with a record that holds no other. One whose file has lost its beginning is left out."""
    wanted = [member for member in roster.members if member.number in numbers]
    found = {}
    for node in dict.fromkeys(member.node for member in wanted):
        here = {member.tail.file: member.number for member in wanted if member.node == node}
        helpers = [helper.tail.file for helper in roster.helpers if helper.node == node][:MOST_HELPERS]
        record = reader.read(node[0], [*here, *helpers])
        for process in (process for process in record.processes if process.file in here):
            kept = tuple(other for other in record.processes if other is process or other.file not in here)
            found[here[process.file]] = nodes.seen_from(replace(record, processes=kept), process), process
    return {number: found[number] for number in numbers if number in found}


def subjects_of(group: Group, read: Mapping[int, tuple[Record, Events]]) -> list[Subject]:
    """A subject for each rank that was read. The first has the group among its facts."""
    ranks = [_with_gpu(rank, *read[rank.number]) if rank.number in read else rank for rank in group.ranks]
    subjects = {}
    for number, (record, process) in read.items():
        beside = [rank for rank in ranks if rank.host == group.rank(number).host]
        subject = subject_of(record, process, len(beside), _gpus(beside, record))
        subjects[number] = replace(subject, facts=replace(subject.facts, job=replace(subject.job, rank=number)))
    primary, *others = subjects.values()
    ranks = [replace(rank, job=subjects[rank.number].job) if rank.number in subjects else rank for rank in ranks]
    group = replace(group, ranks=tuple(ranks), local_rank=_local_rank(primary.process))
    return [_with_group(primary, group), *others]


def _with_gpu(rank: Rank, record: Record, process: Events) -> Rank:
    """The rank, with its GPU as nvidia-smi knows it. A GPU whose UUID torch gave is never taken for another."""
    found = gpu_readings.gpus_of(process, machine_of(record))
    uuid = rank.gpu.uuid if rank.gpu else None
    return replace(rank, gpu=next((gpu for gpu in found if uuid in (None, gpu.uuid)), rank.gpu))


def _gpus(ranks: Sequence[Rank], record: Record) -> Iterator[Gpu]:
    known = {gpu.uuid: gpu for gpu in machine_of(record).nvidia if gpu.uuid}
    for used in filter(None, (rank.gpu for rank in ranks)):
        yield replace(known[used.uuid], cuda_index=used.cuda_index) if used.uuid in known else used


def _local_rank(process: Events) -> str | None:
    variables = (process.last(events.Settings) or process.start).variables
    return next((name for name in ("LOCAL_RANK", "SLURM_LOCALID") if name in variables), None)


def _with_group(primary: Subject, group: Group) -> Subject:
    facts, death = replace(primary.facts, group=group), group.death
    if death:  # that a rank got SIGKILL is said by its death, which also names it
        facts = replace(facts, symptoms=tuple(one for one in facts.symptoms if one.details.get("by") != "signal"))
    if death and death.how == "error" and death.message and not primary.job.crash:
        # mp.spawn catches a rank's error, and raises it again in the launcher.
        symptoms = tuple(replace(one, location=death.location) if one.location else one for one in facts.symptoms)
        facts = replace(facts, job=replace(primary.job, crash=Crash(death.message, death.location)), symptoms=symptoms)
    return replace(primary, facts=facts)
