"""From a window of readings to the jobs in it: each on each of its GPUs, and those that are on none."""

from __future__ import annotations

import collections
from dataclasses import replace
from itertools import chain
from statistics import fmean
from typing import Collection, Dict, Iterator, Sequence, Tuple

from gpuwhy.analyse.gpu_readings import DESKTOP_MEMORY, stayed_asleep
from gpuwhy.analyse.live.families import Families, name_of
from gpuwhy.collect.window import Moment
from gpuwhy.facts.machine import Gpu, Machine
from gpuwhy.facts.watched import Effort, Program, Rival, Watched

AWAKE_CORES, AWAKE_WAKES = 0.02, 4  # in a second: a process below both launches nothing
WORKING_CORES = 0.25
GROWTH = 1.1  # of its RAM, from the first half of the window to the second
START_UP = 120.0  # seconds, after which growth is no sign of it
NOTICED = 0.01  # the share of a GPU from which unlisted work counts
DESKTOP_SHARE = 0.1  # more than a desktop's programs usually take
WINDOWS_OWN = ("dwm", "csrss", "explorer")
UNLISTED_MEMORY = 1 << 30  # more than a driver keeps for itself

Periods = Tuple[Tuple[float, float, float], ...]
Groups = Dict[int, Tuple[int, ...]]  # a job's pids on one GPU as NVML gives them, by the job's first process


class Survey:
    """`jobs` holds one entry for each job and GPU."""

    def __init__(self, moments: Sequence[Moment], machine: Machine) -> None:
        self._moments, self._now, self._machine = moments, moments[-1], machine
        self.refused = any(gpu.get("refused") for gpu in self._now.gpus.values())  # the list of processes
        self._blind = bool(machine.container or machine.wsl or self.refused)  # NVML may list no process at all
        self.families, listed = Families(self._now.programs), self._now.listed
        self.local: dict[int | None, int] = {pid: pid for pid in listed if self._is_here(pid)}  # by NVML's pid
        gpus = [
            replace(gpu, memory_used_bytes=self._now.gpus[gpu.index]["memory"])
            for gpu in machine.nvidia
            if gpu.index in self._now.gpus
        ]
        unlisted = [job for job in map(self._unlisted, gpus) if job]
        # NVML's pids that may stand for a process of ours. None is work that it lists no process for.
        strange = sorted(listed - set(self.local) - self._now.withheld)
        self.unmatched = [*strange, *(None for _ in unlisted if self._blind)]
        self.guess = self._guess(unlisted)
        if self.guess:
            self.local[self.unmatched[0]] = self.guess
        unlisted = [self._named(job, [self.guess]) if self.guess and None in self.local else job for job in unlisted]
        on_gpus = [job for gpu in gpus for job in self._on(gpu)]
        self.jobs = [*(_with_other_gpus(job, on_gpus) for job in on_gpus), *unlisted, *self._on_no_gpu()]

    def is_chosen(self, job: Watched) -> bool:
        """Whether it is the job of the chosen pid, which may be its shell, its launcher or one of its workers."""
        if job.program is None:
            return False
        return not self._now.family.isdisjoint(self.families.members(self.families.root(job.program.pid)))

    def share_of(self, job: Watched, pid: int) -> float | None:
        """Of one of its pids on its GPU."""
        if len(job.listed) == 1 or not job.busy:
            return job.busy
        index = (job.gpu and job.gpu.index) or 0
        return _mean(self._own_periods(index, (pid,))) if self._tells_apart(index) else None

    def _tells_apart(self, index: int) -> bool:
        """Counters that miss CUDA's work still agree with NVML in the readings that have none."""
        missed = [moment for moment in self._moments[1:] if moment.gpus[index].get("uncounted")]
        counted = any(moment.gpus[index]["shares"] for moment in self._moments)
        return counted and 2 * _work(missed, index) <= _work(self._moments[1:], index)

    def _is_here(self, pid: int) -> bool:
        """In a container NVML gives the host's pids, which here may be those of quite other processes."""
        program = self._now.programs.get(pid)
        if program is None:
            return False
        return program.driver is not False or self._machine.system == "windows" or self._draws(pid)

    def _draws(self, pid: int) -> bool:
        """A program that uses Vulkan is listed as computing too. In a container it is the host's, whatever its pid."""
        return not self._machine.container and any(pid in gpu.get("drawing", ()) for gpu in self._now.gpus.values())

    def _guess(self, unlisted: Sequence[Watched]) -> int | None:
        """One process that NVML has and we do not, and one of ours that has loaded the driver, are taken as one."""
        known = {self.families.root(pid) for pid in self.local.values()}
        programs, family = self._now.programs, self._now.family
        loaded = [pid for pid in family or programs if pid in programs and programs[pid].driver]
        roots = {self.families.root(pid) for pid in loaded} - known
        if len(self.unmatched) != 1 or len(roots) != 1:
            return None
        root = roots.pop()
        primary = self.families.primary(pid for pid in loaded if self.families.root(pid) == root)
        if self.unmatched == [None] and self._machine.wsl:  # a little unlisted work is the desktop's
            effort = _effort(self._moments, programs[primary], {primary})
            index = (unlisted[0].gpu and unlisted[0].gpu.index) or 0
            asleep = stayed_asleep([moment.gpus[index] for moment in self._moments])
            if (unlisted[0].busy or 0) < DESKTOP_SHARE or asleep or (effort and not effort.awake):
                return None
        return primary

    def _on(self, gpu: Gpu) -> list[Watched]:
        index = gpu.index or 0
        groups: Groups = collections.defaultdict(tuple)
        for pid in self._now.gpus[index]["processes"]:
            groups[self.families.root(self.local[pid]) if pid in self.local else -pid] += (pid,)
        jobs = [replace(self._described(gpu, pids), company=len(groups) > 1) for pids in groups.values()]
        awake = [job for job in jobs if not job.desktop and (job.effort is None or job.effort.awake)]
        if self._tells_apart(index):
            jobs = [replace(job, periods=self._own_periods(index, job.listed)) for job in jobs]
            return [replace(job, rivals=_rivals(job, jobs)) for job in jobs]
        return [self._by_exclusion(job, awake or [one for one in jobs if not one.desktop]) for job in jobs]

    def _described(self, gpu: Gpu, pids: tuple[int, ...]) -> Watched:
        index = gpu.index or 0
        moments, sizes = self._with(index, pids), self._now.gpus[index]["processes"]
        held = None if any(sizes[pid] is None for pid in pids) else sum(sizes[pid] for pid in pids)
        job = Watched(min(pids), None, moments[-1].time - moments[0].time, gpu=gpu, listed=pids, held=held)
        shared = sum(self._now.gpus[index].get("shared", {}).get(pid, 0) for pid in pids) or None
        job = replace(job, gpu_busy=_mean(periods_of(moments, index)), shared=shared)
        return self._named(job, [self.local[pid] for pid in pids]) if pids[0] in self.local else job

    def _named(self, job: Watched, pids: Sequence[int]) -> Watched:
        programs = self._now.programs
        program = programs[self.families.primary(pids)]
        root = programs[self.families.root(program.pid)]
        workers = self.families.workers(program.pid, self.local.values())
        small = (job.held or 0) <= DESKTOP_MEMORY or name_of(program).lower() in WINDOWS_OWN
        # NVML lists every window there.
        draws = self._draws(program.pid) or (self._machine.system == "windows" and not program.python)
        may_train = program.python and (program.torch or program.driver is not False)
        return replace(
            job,
            pid=program.pid,
            name=name_of(program if self.families.is_script(program.pid) else root),
            program=program,
            effort=_effort(self._moments, program, {*pids, *workers}),
            workers=tuple(workers),
            desktop=draws and small and not may_train,
        )

    def _with(self, index: int, pids: Collection[int]) -> list[Moment]:
        return [moment for moment in self._moments if not moment.gpus[index]["processes"].keys().isdisjoint(pids)]

    def _own_periods(self, index: int, pids: Collection[int]) -> Periods:
        """The GPU's own periods are finer than its processes' shares, and are divided as those are."""
        moments = self._with(index, pids)
        counts = [moment.gpus[index]["shares"] for moment in moments[1:]]
        if any(counts) and set().union(*counts).issubset(pids):
            return periods_of(moments, index)
        parts = [(sum(shares.get(pid, 0.0) for pid in pids), sum(shares.values())) for shares in counts]
        overall = sum(own for own, _ in parts) / (sum(whole for _, whole in parts) or 1)
        return tuple(
            (start, end, share * (own / whole if whole else overall))
            for moment, (own, whole) in zip(moments[1:], parts)
            for start, end, share in moment.gpus[index]["busy"]
        )

    def _by_exclusion(self, job: Watched, awake: Sequence[Watched]) -> Watched:
        """With no figures for each process, the GPU's work is that of the only job that is awake."""
        index = (job.gpu and job.gpu.index) or 0
        periods = periods_of(self._with(index, job.listed), index)
        if job not in awake:
            return job if job.desktop else replace(job, periods=tuple((start, end, 0.0) for start, end, _ in periods))
        others = [other for other in awake if other is not job]
        if not others or not any(share for _, _, share in periods):
            return replace(job, periods=periods)
        return replace(job, rivals=tuple(Rival(other.pid or 0, other.name, None) for other in others if other.effort))

    def _unlisted(self, gpu: Gpu) -> Watched | None:
        """WSL lists no processes, nor do newer drivers in a container. Elsewhere such work is the desktop's."""
        index = gpu.index or 0
        last = max((n for n, moment in enumerate(self._moments) if moment.gpus[index]["processes"]), default=-2)
        moments = self._moments[last + 2 :]  # the period in which a job ended is still that job's
        periods = periods_of(moments, index)
        if (_mean(periods) or 0) < NOTICED:
            return None
        seconds = moments[-1].time - moments[0].time
        return Watched(None, None, seconds, gpu=gpu, periods=periods, gpu_busy=_mean(periods), desktop=True)

    def _on_no_gpu(self) -> Iterator[Watched]:
        """The Pythons that work with torch, and the chosen process whatever it is."""
        families, programs = self.families, self._now.programs
        on_gpu = {families.root(pid) for pid in self.local.values()}
        above = {ancestor.pid for pid in self.local.values() for ancestor in families.ancestors(pid)}
        family = self._now.family & programs.keys()
        chosen = {families.root(pid) for pid in family}
        found = []
        for root in sorted({families.root(pid) for pid in programs if programs[pid].torch} | chosen):
            if root not in on_gpu and root not in above:
                primary = families.primary(families.members(root))
                seen = [moment.time for moment in self._moments if primary in moment.usages] or [0.0]
                job = self._named(Watched(primary, None, seen[-1] - seen[0]), [primary])
                found.append(replace(job, desktop=False, doubtful=self._may_be_on_a_gpu(programs[primary])))
        training = [job for job in found if job.program and job.program.torch and job.effort and job.effort.working]
        yield from (job for job in training if not job.doubtful or self.is_chosen(job))
        if chosen.isdisjoint(on_gpu) and not any(map(self.is_chosen, training)):
            yield from sorted(filter(self.is_chosen, found), key=_likeness_to_a_job)[-1:]

    def _may_be_on_a_gpu(self, program: Program) -> bool:
        unlisted = (gpu["memory"] or 0 for gpu in self._now.gpus.values() if not gpu["processes"])
        hidden = self._machine.container and max(unlisted, default=0) > UNLISTED_MEMORY
        unmatched = self.unmatched or self.refused or self._machine.wsl or hidden
        return program.out_of_sight or (program.driver is not False and bool(unmatched))


def periods_of(moments: Sequence[Moment], index: int) -> Periods:
    """Those of the first reading lie before it."""
    return tuple(chain.from_iterable(moment.gpus[index]["busy"] for moment in moments[1:]))


def _work(moments: Sequence[Moment], index: int) -> float:
    return sum(share for moment in moments for _, _, share in moment.gpus[index]["busy"])


def _mean(periods: Periods) -> float | None:
    return fmean([share for _, _, share in periods]) if periods else None


def _with_other_gpus(job: Watched, jobs: Sequence[Watched]) -> Watched:
    """The GPUs of a model that is spread over several work in turn."""
    same = (other for other in jobs if other is not job and not set(job.listed).isdisjoint(other.listed))
    return replace(job, other_gpus=sum(other.busy or 0.0 for other in same))


def _rivals(job: Watched, jobs: Sequence[Watched]) -> tuple[Rival, ...]:
    others = sorted((other for other in jobs if other is not job and other.busy), key=lambda other: -(other.busy or 0))
    return tuple(Rival(other.pid or 0, other.name, other.busy, other.desktop) for other in others)


def _likeness_to_a_job(job: Watched) -> tuple[bool, bool, float]:
    program = job.program
    return bool(program and program.torch), bool(program and program.python), job.effort.cores if job.effort else 0.0


def _effort(moments: Sequence[Moment], program: Program, pids: Collection[int]) -> Effort | None:
    own = [(moment.time, moment.usages[program.pid]) for moment in moments if program.pid in moment.usages]
    if len(own) < 2 or not own[-1][1].ram:
        return None
    seconds, cpu = own[-1][0] - own[0][0], 0.0
    for pid in pids:
        times = [moment.usages[pid].cpu for moment in moments if pid in moment.usages]
        cpu += times[-1] - times[0] if times else 0.0
    first = next((usage.wakes for _, usage in own if usage.wakes), 0)
    cores, wakes = cpu / seconds, (own[-1][1].wakes - first) / seconds
    rams, half = [usage.ram for _, usage in own], len(own) // 2
    return Effort(
        cores,
        awake=cores >= AWAKE_CORES or wakes >= AWAKE_WAKES,
        working=cores >= WORKING_CORES or fmean(usage.running for _, usage in own) > 0.5,
        growing=own[-1][0] - program.started < START_UP and max(rams[half:]) > GROWTH * max(rams[:half]),
    )
