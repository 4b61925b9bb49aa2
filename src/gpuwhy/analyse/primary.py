"""The process that does the work, in a record whose processes do not say that they are ranks."""

from __future__ import annotations

from gpuwhy.analyse.job import steps_of
from gpuwhy.analyse.steady import steady_part
from gpuwhy.analyse.troubles import last_error
from gpuwhy.record.reader import Events, Record

_OF_LAUNCHERS = ("CalledProcessError", "ChildFailedError", "ProcessRaisedException", "ProcessExitedException")


def working(record: Record) -> list[Events]:
    """Those that took steps side by side, the most idle first, since those that wait for it look busy."""
    peers = _peers(record)
    if len(peers) > 1:
        return sorted(peers, key=lambda process: (not last_error(record, process), -_idle_seconds(process)))
    failed = [process for process in record.processes if last_error(record, process)]
    # A launcher imports torch too, and fails after its job has. Spawned workers fail after their script began.
    launched = [process for process in failed if last_error(record, process)["kind"] not in _OF_LAUNCHERS] or failed
    on_gpu = [process for process in record.processes if process.all("cuda")]
    return [*peers, *launched, *on_gpu[::-1], *record.processes[::-1]][:1]


def _peers(record: Record) -> list[Events]:
    def period(process: Events) -> tuple[float, float]:
        intervals = process.all("stretch") or [{"start": 0.0, "seconds": 0.0}]
        return intervals[0]["start"] + intervals[0]["seconds"], intervals[-1]["start"] + intervals[-1]["seconds"]

    stepping = [process for process in record.processes if steps_of(process)]
    if not stepping:
        return []
    longest = max(stepping, key=lambda process: (bool(process.last("end").get("trained", 1)), steps_of(process)))
    start, end = period(longest)
    alike = [process for process in stepping if steps_of(process) >= steps_of(longest) / 2]
    return [process for process in alike if period(process)[0] <= end and period(process)[1] >= start]


def _idle_seconds(process: Events) -> float:
    return float(sum(row[4] for interval in steady_part(process).intervals for row in interval["sites"]))
