"""The course of a tuning: diagnose, try what that points to, and then prove the best in launches of its own."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import Collection

from gpuwhy.analyse.gain import WORTH_HAVING, Gain, Sample, gain_between
from gpuwhy.tune import loader_experiments, patching, torch_experiments
from gpuwhy.tune.change import Change
from gpuwhy.tune.experiment import Case, Experiment
from gpuwhy.tune.trials import Trial, Trials

LAUNCHES, FOR_EACH_FURTHER_CAUSE = 7, 2
PROOF = 4  # launches: two of each
PROMISING, BETTER_STILL = 1.04, 1.06  # by which one launch must beat the diagnosis, and an earlier fix
CAUSE = 1.25
PRECISE = 1.1  # the interval's reach, at which more launches would add little
UNCHANGED = Change()


@dataclass
class Tuning:
    bench: Trials
    allowed: Collection[str]
    refused: list[Experiment] = field(default_factory=list)  # each has an obstacle
    pending: list[Experiment] = field(default_factory=list)
    kept: list[Experiment] = field(default_factory=list)
    tried: list[Experiment] = field(default_factory=list)
    change: Change = UNCHANGED
    gain: Gain | None = None
    patch: patching.Fate | None = None
    _limit: int = LAUNCHES

    @property
    def diagnosis(self) -> Trial:
        return self.bench.launches[0]

    @property
    def proven(self) -> bool:
        return bool(self.gain and self.gain.is_real and self.patch != "taken-back")

    @property
    def ran_out(self) -> bool:
        """Whether the budget ended the search before a single fix was measured."""
        searches = [launch for launch in self.bench.launches if launch.stage == "search"]
        return bool(self.pending or self.tried) and all(launch.outcome == "out-of-time" for launch in searches)

    @property
    def step_before(self) -> float:
        fresh = [sample.step for sample in self._samples(UNCHANGED) if sample.fresh]
        return geometric_mean(fresh or [self.diagnosis.step])

    @property
    def step_after(self) -> float:
        return self.step_before / (self.gain.ratio if self.gain else 1) * math.prod(self.change.batch_ratios)

    def timed(self, change: Change) -> list[Trial]:
        return [launch for launch in self.bench.launches if launch.change is change and launch.timing]

    def run(self, apply: bool) -> None:
        if not self.bench.launch(UNCHANGED, "diagnosis").timing:
            return
        self._search()
        if self.change is UNCHANGED:
            return
        applies = apply and bool(self.change.rewrites)
        self._prove(self._limit - applies, reserve=applies)
        if applies and self.gain and self.gain.ratio >= WORTH_HAVING:
            affordable = self.bench.affords(1)
            self.patch = patching.apply(self.bench, self.change, self._patch_holds) if affordable else "no-time"

    def experiments_for(self, launch: Trial) -> list[Experiment]:
        """Those that change something not yet tried, the largest cause first."""
        assert launch.subject
        case = Case(launch.subject, launch.report.findings, self.allowed)
        taken = {key for experiment in self.tried if experiment.first for key, _ in experiment.first.settings}
        found = (*loader_experiments.experiments(case), *torch_experiments.experiments(case))
        new = [
            experiment for experiment in found if not experiment.first or set(dict(experiment.first.settings)) - taken
        ]
        return sorted(new, key=lambda experiment: -experiment.finding.data.get("speedup", 1))

    def _search(self) -> None:
        """Each fix that helps is followed by a new diagnosis: it may have removed another cause, or bared one."""
        best, found = self.diagnosis, self.experiments_for(self.diagnosis)
        self.refused, self.pending = [one for one in found if not one.first], [one for one in found if one.first]
        self._limit += FOR_EACH_FURTHER_CAUSE * sum(map(_is_a_cause, self.pending[1:]))
        while self.pending and self._may_search():
            experiment = self.pending.pop(0)
            better = self._try(experiment, best)
            if better is not best:
                if better.change.settings[: len(self.change.settings)] != self.change.settings:  # it began afresh
                    self.kept.clear()
                best, self.change = better, better.change
                self.kept.append(experiment)
                self.pending = [one for one in self.experiments_for(best) if one.first]

    def _may_search(self) -> bool:
        """The first thing is tried if there is time for just that. Others must leave time for the proof."""
        count = len(self.bench.launches)
        return count < self._limit - PROOF and self.bench.affords(1 if count == 1 else 3)

    def _try(self, experiment: Experiment, best: Trial) -> Trial:
        assert experiment.first
        self.tried.append(experiment)
        launches = [self.bench.launch(self.change.then(experiment.first), "search")]
        second = experiment.second(launches[0]) if self._may_search() else None
        if second and second.settings and second.settings != experiment.first.settings:
            launches.append(self.bench.launch(self.change.then(second), "search"))
        for launch in launches:
            if best.step / launch.step >= (PROMISING if best is self.diagnosis else BETTER_STILL):
                best = launch
        return best

    def _prove(self, limit: int, reserve: int) -> None:
        """The job as it is and the changed one take turns, so that a drift of the machine falls on both."""
        turn = 0
        while len(self.bench.launches) < limit and self.bench.affords(1 + (reserve and self.gain is not None)):
            launch = self.bench.launch(self.change if turn % 2 else UNCHANGED, "proof")
            if launch.outcome == "out-of-time":
                return
            turn, self.gain = turn + 1, self._gain() if launch.timing else None
            if not launch.timing:
                return
            fresh = [sum(sample.fresh for sample in self._samples(side)) for side in (UNCHANGED, self.change)]
            if self.gain and min(fresh) >= 2 and self.gain.is_real and self.gain.high < PRECISE * self.gain.ratio:
                return

    def _samples(self, change: Change) -> list[Sample]:
        """The best of several candidates won partly by luck. A sole candidate won nothing."""
        contest = sum(launch.stage == "search" for launch in self.bench.launches) > 1
        chose = ("diagnosis", "search") if contest else ("diagnosis",)
        return [Sample(one.step, one.timing.noise, one.stage not in chose) for one in self.timed(change) if one.timing]

    def _gain(self) -> Gain | None:
        return gain_between(self._samples(UNCHANGED), self._samples(self.change))

    def _patch_holds(self, patched: Trial) -> bool:
        if self.step_before / patched.step < WORTH_HAVING:
            return False
        self.gain = self._gain()
        return bool(self.gain and self.gain.is_real)


def _is_a_cause(experiment: Experiment) -> bool:
    """What the user asked for counts, and so does a loss too large to be a side effect of another."""
    return bool(
        experiment.first and (experiment.first.alters_training or experiment.finding.data.get("speedup", 1) >= CAUSE)
    )
