"""The table of what was tried, with one row for each setting."""

from __future__ import annotations

import math
from statistics import geometric_mean
from typing import Sequence

from gpuwhy.analyse.gain import times
from gpuwhy.report import Table
from gpuwhy.tune.search import PROMISING, UNCHANGED, Tuning
from gpuwhy.tune.trials import Trial
from gpuwhy.units import duration

LONGEST_DETAIL = 70


def table_of(tuning: Tuning) -> Table | None:
    groups: dict[tuple[int, bool], list[Trial]] = {}
    for launch in tuning.bench.launches:
        groups.setdefault((id(launch.change), launch.stage == "patched"), []).append(launch)
    rows = [(_name(group[0]), str(len(group)), *_figures(tuning, group)) for group in groups.values()]
    untried = (*tuning.refused, *tuning.pending)
    rows += [
        (experiment.name, "0", "", "", f"not tried: {experiment.obstacle or 'no launch was left'}")
        for experiment in untried
    ]
    return Table(("Tried", "Runs", "Step", "Gain", "Result"), tuple(rows)) if len(rows) > 1 else None


def _name(launch: Trial) -> str:
    if launch.stage == "patched":
        return "the patched program"
    return launch.change.label + " (alters training)" * launch.change.alters_training


def _figures(tuning: Tuning, launches: Sequence[Trial]) -> tuple[str, str, str]:
    failed = next((launch for launch in launches if not launch.timing), None)
    if failed:
        return "", "", ": ".join(filter(None, (failed.outcome.replace("-", " "), failed.detail[:LONGEST_DETAIL])))
    change, patched, gain = launches[0].change, launches[0].stage == "patched", tuning.gain
    if change is UNCHANGED:
        return duration(tuning.step_before), "", ""
    if change is tuning.change and gain and not patched:
        return duration(tuning.step_after), f"{times(gain.ratio)} ({gain})", "faster" if gain.is_real else "noise"
    step = geometric_mean([launch.step for launch in launches])
    ratio = tuning.step_before / step
    result = "slower" if ratio < 1 / PROMISING else "no gain" if ratio < PROMISING else "not proven"
    result = ("kept" if tuning.proven else "taken back") if patched else result
    return duration(step * math.prod(change.batch_ratios)), times(ratio), result
