"""`gpuwhy watch`: what is on the GPUs now, and how each job is doing."""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace
from typing import Iterator, Mapping, Sequence

import psutil

from gpuwhy.analyse.live.survey import Survey
from gpuwhy.collect import inventory as inventories
from gpuwhy.collect.spy import Spy
from gpuwhy.collect.window import Moment, Window
from gpuwhy.errors import GpuwhyError
from gpuwhy.facts.launch import Launch
from gpuwhy.facts.watched import Watched
from gpuwhy.report import LineShare, Report, status_of
from gpuwhy.reports.check import gpu_list
from gpuwhy.reports.watch import figures, wording
from gpuwhy.reports.watch.jobs import judged
from gpuwhy.rules import GROUPS
from gpuwhy.rules.watched.states import Judged, is_conclusive

LIVE_WINDOW = 20.0  # seconds that the live view judges
LONGEST_WINDOW = 600.0
RECENT = 12  # readings, by which the process to sample is chosen
MOST_WORKERS = 2  # whose stacks are read
MOST_LINES, LEAST_LINE = 5, 0.02


class GpuWatcher:
    """It takes its first reading at once. Call `read` at intervals, and `report` at any time."""

    def __init__(self, environ: Mapping[str, str], pid: int | None, seconds: float | None) -> None:
        """Without `seconds` it never ends by itself."""
        if pid is not None and not _exists(pid):
            raise GpuwhyError(f"there is no process {pid}. `gpuwhy watch` lists the jobs with their pids.")
        inventory = inventories.take(environ)
        self._pid, self._inventory, self._machine = pid, inventory, inventory.machine
        self._gpus = gpu_list.describe(inventory, Launch())
        self.has_gpus = any(gpu.index is not None for gpu in self._machine.nvidia)
        keep = min(seconds or LIVE_WINDOW, LONGEST_WINDOW)
        self._window = Window(keep, pid, self.has_gpus)
        self._window.read()
        self._deadline = time.time() + seconds if seconds else None
        self._spy = Spy(keep, self._deadline) if pid else None
        self._choose_stacks()

    @property
    def is_over(self) -> bool:
        nothing = not self.has_gpus and self._pid is None
        return nothing or self._window.ended or bool(self._deadline and time.time() >= self._deadline)

    def read(self) -> None:
        self._window.read()
        self._choose_stacks()

    def _choose_stacks(self) -> None:
        if self._spy and self._window.moments and not self._window.ended:
            job = _to_sample(Survey(list(self._window.moments)[-RECENT:], self._machine))
            self._spy.aim([job.pid, *job.workers[:MOST_WORKERS]] if job and job.pid else [])

    def wait(self, interval: float) -> None:
        """Read until the time is up. Ctrl-C only makes that sooner."""
        with contextlib.suppress(KeyboardInterrupt):
            while not self.is_over:
                time.sleep(max(0.0, min(interval, (self._deadline or 0) - time.time())))
                self.read()

    def close(self) -> None:
        if self._spy:
            self._spy.finish(wait=self.is_over)

    def report(self) -> Report:
        moments = list(self._window.moments)
        if not self.has_gpus and self._pid is None:
            return replace(self._gpus, notes=("`gpuwhy check` tests everything from the GPU to PyTorch.",))
        if not moments:
            return Report("unknown", f"Process {self._pid} ended before anything was read.")
        survey = Survey(moments, self._machine)
        jobs, failures = judged([self._attached(job, survey) for job in survey.jobs], survey, moments, self._machine)
        chosen = [job for job in jobs if survey.is_chosen(job.seen)]
        # Where NVML's pids are not ours, any of its jobs may be the chosen one.
        asked_about = (
            [job for job in jobs if job.seen.program is None] if any(job.seen.doubtful for job in chosen) else []
        )
        shown = [job for job in jobs if job.seen.gpu or job in chosen or not self._pid]
        return self._report(survey, moments, shown, [*chosen, *asked_about] if self._pid else jobs, failures)

    def _attached(self, job: Watched, survey: Survey) -> Watched:
        if not self._spy or not survey.is_chosen(job):
            return job
        from gpuwhy.analyse.live.attached import profile_of

        return replace(job, attached=True, profile=profile_of(job, self._spy.rounds))

    def _report(
        self,
        survey: Survey,
        moments: list[Moment],
        jobs: list[Judged],
        asked_about: list[Judged],
        failures: Sequence[str],
    ) -> Report:
        seconds = moments[-1].time - moments[0].time
        faults = {rule.id for rule in GROUPS["Machine"]} if not self.has_gpus else set()
        findings = (
            *(finding for finding in self._gpus.findings if finding.id in faults),
            *(finding for job in asked_about for finding in job.findings),
        )
        first = asked_about[0].seen if self._pid and asked_about else None
        rows = figures.gpus(self._inventory, moments, jobs, survey)
        measured = all(row["busy"] is not None for row in rows)
        return Report(
            status_of(findings, is_conclusive(asked_about, measured, seconds)),
            wording.sentence(asked_about[0]) if asked_about else wording.no_jobs(len(rows), measured),
            findings,
            {
                "seconds": round(seconds, 1),
                "jobs": [figures.job(job, not self._pid or job in asked_about) for job in jobs],
                **({"gpu_busy": round(first.busy, 3)} if first and first.busy is not None else {}),
            },
            (*failures, *self._unknown(survey, asked_about)),
            (
                *(wording.sentence(job) for job in jobs if not asked_about or job is not asked_about[0]),
                *self._notes(survey, seconds),
            ),
            lines=_lines(first),
            series=figures.series(moments),
            gpus=rows,
            table=figures.table(rows),
        )

    def _unknown(self, survey: Survey, asked_about: Sequence[Judged]) -> Iterator[str]:
        yield from wording.unknown(survey, self._machine)
        job = asked_about[0].seen if asked_about else None
        if not self._spy or not job or not job.program or job.profile:
            return
        if (self._spy.refusal and not self._window.ended) or not job.program.python:
            yield wording.why_no_stacks(job, self._spy.refusal, self._machine)
        elif self.is_over:
            yield f"Where {job.label} spends its time: the watch was too short to read its stack."

    def _notes(self, survey: Survey, seconds: float) -> Iterator[str]:
        if survey.guess:
            listed = "the unlisted work" if survey.unmatched[0] is None else f"NVML's process {survey.unmatched[0]}"
            yield f"Pid {survey.guess} is taken to be {listed}, since no other process here fits."
        if self._window.ended:
            yield f"Process {self._pid} has ended. This is its last {seconds:.0f} s."
        elif seconds >= LONGEST_WINDOW:
            yield f"Only the last {LONGEST_WINDOW / 60:.0f} minutes are judged."


def _exists(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.AccessDenied:
        return True
    except (psutil.Error, OverflowError):
        return False


def _to_sample(survey: Survey) -> Watched | None:
    """Of several ranks the least busy, since those that wait for it look busy."""
    chosen = [job for job in survey.jobs if survey.is_chosen(job) and job.program and job.program.python]
    return min(chosen, key=lambda job: (not job.busy, round(4 * (job.busy or 0)), job.pid or 0), default=None)


def _lines(job: Watched | None) -> tuple[LineShare, ...]:
    if not job or not job.profile:
        return ()
    profile = job.profile
    rows = [LineShare(round(cost.idle, 3), cost.kind, cost.location) for cost in profile.costs]
    if profile.worker_costs:
        waited = sum(row.share for row in rows if row.kind == "loading")
        rows = [row for row in rows if row.kind != "loading"]
        rows += [
            LineShare(round(cost.seconds * waited, 3), "loading", cost.location, True) for cost in profile.worker_costs
        ]
    return tuple(sorted((row for row in rows if row.share >= LEAST_LINE), key=lambda row: -row.share)[:MOST_LINES])
