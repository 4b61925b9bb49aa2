from __future__ import annotations

from statistics import fmean
from typing import NamedTuple

from gpuwhy.facts import Facts
from gpuwhy.facts.logs import GpuTrace, Reading, Slowdown
from gpuwhy.report import Confidence, Finding, Fix
from gpuwhy.rules.rule import Rule

DOC = """\
The driver holds the GPU's clocks down, because of heat or because it lacks power.

It is reported when a working GPU is under 80% of its top clock and the driver gives such a reason or the GPU \
stands at its own temperature limit, or when a busy GPU runs at under half of its top clock. Low clocks on an idle \
GPU are normal, and so is "SW Power Cap" on a GPU that works hard, unless it leaves under 30% of the top clock.

Cool the GPU, and give it the power that it was built for. `nvidia-smi -q -d PERFORMANCE,TEMPERATURE,CLOCK` under \
load shows the reasons."""

WORKING = 0.5  # the GPU utilization from which a reading says something about speed
FILLED = 0.9
MIN_SHARE = 0.2  # of the working readings: the hardware flag also flashes while clocks change
LOW_CLOCK = 0.5  # of the top clock
LOW_CAPPED_CLOCK = 0.3  # small data-centre GPUs settle near 40% of it at their own power limit
FULL_CLOCK = 0.8  # under load, a GeForce that nothing hinders stays a tenth below its top clock
NEAR_LIMIT = 1  # degrees
HOT = 87  # degrees; where the limit is not known, the point at which most GPUs have begun to slow down
LOW_LIMIT = 70  # degrees
SLOW_STATE = 5

_COOL = "Cool it: clear the dust, check the fans and the airflow, and lift a laptop off the desk."
_POWER = (
    "Check its power: the cables and the supply, or on a laptop the original charger and the performance mode. "
    "`nvidia-smi -q -d POWER` shows whether a lower limit was set."
)
_NOT_HOT = (
    "A laptop lowers that limit on battery and in its quiet modes: plug in the original charger, choose the "
    "performance mode, and check its firmware. On another GPU the memory may be hotter than the chip: check the "
    "fans and the airflow."
)
_REASONS: dict[Slowdown, tuple[str, str]] = {
    "thermal": ("heat", _COOL),
    "power-brake": ("the power supply's brake signal", _POWER),
    "hardware": ("heat or power (a hardware slowdown)", f"{_COOL} {_POWER}"),
}
_CONFIRM = "nvidia-smi -q -d PERFORMANCE,TEMPERATURE,CLOCK"


class _Sign(NamedTuple):
    confidence: Confidence
    summary: str
    advice: str
    readings: list[Reading]


def _works(reading: Reading) -> bool:
    if reading.busy is not None:
        return reading.busy >= WORKING
    return "idle" not in (reading.slowdowns or ())


def _is_fault(reading: Reading) -> bool:
    """One reading is seldom taken under load. Only the software's thermal flag is known to be set on idle GPUs."""
    slowdowns = reading.slowdowns or frozenset()
    return bool(slowdowns & {"hardware", "power-brake"}) or "idle" not in slowdowns


def _by_reason(trace: GpuTrace, working: list[Reading]) -> _Sign | None:
    for reason, (cause, advice) in _REASONS.items():
        slowed = [reading for reading in working if reason in (reading.slowdowns or ())]
        if len(slowed) >= MIN_SHARE * len(working) and (_speed(trace, slowed) or 0) < FULL_CLOCK:
            peak = max(reading.temperature or 0 for reading in slowed)
            if reason == "thermal" and 0 < peak < LOW_LIMIT:
                summary = f"{trace.label} is slowed by its driver for a temperature limit, though at only {peak:.0f} C."
                return _Sign("measured", summary, _NOT_HOT, slowed)
            return _Sign("measured", f"{trace.label} is slowed by its driver because of {cause}.", advice, slowed)
    return None


def _by_heat(trace: GpuTrace, working: list[Reading]) -> _Sign | None:
    limit = trace.limit_temperature
    hot = [reading for reading in working if (reading.temperature or 0) >= (limit - NEAR_LIMIT if limit else HOT)]
    cleared = all(reading.slowdowns is not None and reading.slowdowns <= {"power-cap"} for reading in hot)
    if len(hot) < MIN_SHARE * len(working) or cleared or (_speed(trace, hot) or 0) >= FULL_CLOCK:
        return None
    peak = max(reading.temperature or 0 for reading in hot)
    point = f"and slows itself from {limit:.0f} C" if limit else "where GPUs slow themselves"
    advice = _COOL
    if limit and limit < LOW_LIMIT:
        advice = "That limit is unusually low: try the laptop's performance mode, and check its firmware and drivers."
    return _Sign("likely", f"{trace.label} is at {peak:.0f} C, {point}.", advice, hot)


def _by_clock(trace: GpuTrace, working: list[Reading]) -> _Sign | None:
    """Without the top clock, the highest that this GPU reached under load stands in for it."""
    top = trace.max_clock or max(reading.clock or 0 for reading in working)
    loaded = [reading for reading in working if reading.busy is not None or _at_power_limit(reading)]
    slow = [reading for reading in loaded if _is_slow(reading, top)]
    if not slow or len(slow) < 2 * MIN_SHARE * len(loaded):
        return None
    capped = any("power-cap" in (reading.slowdowns or ()) for reading in slow)
    cause = "held down by its power limit" if capped else "far below its full speed"
    return _Sign("likely", f"{trace.label} is busy, but {cause}.", _POWER if capped else f"{_POWER} {_COOL}", slow)


def _is_slow(reading: Reading, top: float) -> bool:
    """A GPU that is not filled lowers its clock by itself, and its driver then gives no reason."""
    if reading.slowdowns is not None and reading.slowdowns <= {"idle"} and (reading.busy or 0) < FILLED:
        return False
    if not reading.clock:
        return _in_low_state(reading)
    return reading.clock < (LOW_CAPPED_CLOCK if _at_power_limit(reading) else LOW_CLOCK) * top


def _at_power_limit(reading: Reading) -> bool:
    """Some laptops also report the cap while they idle in a low state."""
    return "power-cap" in (reading.slowdowns or ()) and (reading.state or 0) < SLOW_STATE


def _in_low_state(reading: Reading) -> bool:
    """A desktop alone can keep a GPU half busy in a low state; a job that fills it should lift it."""
    return (reading.state or 0) >= SLOW_STATE and (reading.busy or 0) >= FILLED


def _speed(trace: GpuTrace, readings: list[Reading]) -> float | None:
    clocks = [reading.clock for reading in readings if reading.clock]
    return fmean(clocks) / trace.max_clock if clocks and trace.max_clock else None


def _finding(trace: GpuTrace, sign: _Sign) -> Finding:
    evidence = []
    if len(trace.readings) > 1:
        evidence.append(f"That holds for {len(sign.readings)} of its {len(trace.readings)} readings.")
    speed = _speed(trace, sign.readings)
    if speed:
        evidence.append(f"Its clock is then {speed:.0%} of its top {trace.max_clock:.0f} MHz.")
    commands = (_CONFIRM,) if sign.confidence == "likely" else ()
    advice = sign.advice + (" To confirm it, run this while the job does." if commands else "")
    return Finding(RULE.id, "warning", sign.confidence, sign.summary, tuple(evidence), fix=Fix(advice, commands))


def check(facts: Facts) -> Finding | None:
    for read in (_by_reason, _by_heat, _by_clock):
        for trace in facts.logs.traces:
            working = [reading for reading in trace.readings if _works(reading)]
            if read is _by_reason and len(trace.readings) == 1 and _is_fault(trace.readings[0]):
                working = list(trace.readings)
            sign = read(trace, working) if working else None
            if sign:
                return _finding(trace, sign)
    return None


RULE = Rule(
    "gpu-throttled", "Heat or lack of power slows the GPU", DOC, check, explains=("gpu-bound",), rests_on=("throttle",)
)
