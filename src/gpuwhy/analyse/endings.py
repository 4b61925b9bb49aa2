"""What the command's exit, and the readings taken beside a job that stood still, say of one process."""

from __future__ import annotations

import time
from dataclasses import replace

from gpuwhy.analyse.frames import Stack, frame_of
from gpuwhy.analyse.waits import PATIENCE, hang_in, stack_in
from gpuwhy.facts.endings import Ending, Hang
from gpuwhy.location import Location
from gpuwhy.probe.names import QUIET
from gpuwhy.record.reader import Event, Events, Record, identity

CTRL_C_ON_WINDOWS = 0xC000013A
STOP_REQUESTS = {2, 3, 15}  # SIGINT, SIGQUIT, SIGTERM
_BREAK_ON_WINDOWS = 21  # elsewhere that is SIGTTIN, which is not recorded
_FAULTS = (-4, -8, -11)  # SIGILL, SIGFPE, SIGSEGV: nobody asks for these
UNWINDING = 10.0  # seconds in which a job that was interrupted leaves its line and exits
LONG_GAP, GAP_STEPS = 10.0, 5.0
UNWRITTEN = 0.03  # of a run: the most that its record may lag behind
STOOD, FRESH = 1.0, 2.0  # seconds on one line; seconds from then to the end
LAST_SLICES = 10


def ending_of(record: Record, process: Events) -> Ending | None:
    """None for a job that ended well, or is still running."""
    supervisor, ended = record.supervisor, bool(process.all("end"))
    left = supervisor.last("exit")
    if not left:
        return None if ended or _is_running(record, process) else Ending("open", stepless=_stepless(record, process))
    if left.get("stopped"):
        return None
    own = left.get("pid") in (None, identity(process)["pid"])
    code = _code(left, own)
    if _was_asked(left, code):
        return Ending("asked", code, own, _last_line(record, process), _stepless(record, process))
    if code:
        return Ending("failed", code, own, _last_line(record, process), _stepless(record, process))
    # A script goes on after a program that was killed. A pool of processes kills its own as a matter of course.
    by_script = not own and not process.all("forked") and not process.last("start").get("helper")
    return Ending("unseen", own=False) if by_script and not ended and not _broke_off(process) else None


def hang_of(record: Record, process: Events, ending: Ending | None) -> Hang | None:
    hang = _lasting_hang(record, process, ending)
    return replace(hang, worker_at=_stuck_worker(record, process)) if hang and hang.waits_for == "worker" else hang


def _stuck_worker(record: Record, process: Events) -> Location | None:
    pids = {pid for pool in {one["loader"]: one for one in process.all("crew")}.values() for pid in pool["pids"]}
    last = {event["pid"]: event["frames"] for event in record.workers.all("stuck") if event["pid"] in pids}
    return next(filter(None, (Stack(map(frame_of, frames)).location for frames in last.values())), None)


def _lasting_hang(record: Record, process: Events, ending: Ending | None) -> Hang | None:
    """Only one that lasts to this moment, or lasted until the job was killed."""
    supervisor = record.supervisor
    hang, left = supervisor.last("hang"), supervisor.last("exit")
    if not hang or identity(process).get("time", 0) > hang["time"]:
        return None
    moved = [event for event in supervisor.all("went-on") if event["position"] > hang["position"]]
    if not left:
        return None if moved or process.all("end") else hang_in(hang)
    cut_off = not process.all("end")
    killed = ending and (ending.how == "asked" or (ending.code or 0) < 0 or (cut_off and not ending.own))
    cut_at = min(left.get("asked") or left["time"], left["time"] - UNWINDING)
    lived_on = [event for event in moved if event["time"] < cut_at and not (event["gone"] and cut_off)]
    if not killed or lived_on or any(event["stepped"] for event in moved):
        return None
    until = moved[0]["time"] if moved else left["time"]
    return hang_in(hang, max(0.0, until - hang["time"]))


def _code(left: Event, own: bool) -> int:
    """A shell gives 128 and the number of the signal that ended its command."""
    code = int(left.get("code", 0))
    return 128 - code if 128 < code < 160 and (not own or code - 128 in STOP_REQUESTS) else code


def _was_asked(left: Event, code: int) -> bool:
    received = {*STOP_REQUESTS, _BREAK_ON_WINDOWS} & set(left.get("signals", ()))
    return code == CTRL_C_ON_WINDOWS or -code in STOP_REQUESTS or (bool(received) and code not in _FAULTS)


def _broke_off(process: Events) -> bool:
    return any(fault["part"] == "the record ends early" for fault in process.all("fault"))


def _last_reading(record: Record) -> float:
    return float(record.supervisor.last("load").get("time") or record.manifest["started"])


def _is_running(record: Record, process: Events) -> bool:
    """gpuwhy goes on writing its readings for as long as the job lives."""
    last = max(_last_reading(record), process.last("stretch").get("start", 0))
    allowed = LONG_GAP + UNWRITTEN * (last - record.manifest["started"])
    return not record.supervisor.all("killed") and time.time() - last < allowed


def _stepless(record: Record, process: Events) -> float | None:
    intervals = [interval for interval in process.all("stretch") if interval["steps"]]
    worked = [one for one in process.all("slice") if one["used_gpu"] and one["seen_gpu"]]
    if not (intervals or worked) or _broke_off(process) or _awaits_requests(process):
        return None
    last = max((*intervals[-1:], *worked[-1:]), key=lambda one: one["start"] + one["seconds"])
    stepped, left = last["start"] + last["seconds"] + last.get("lag", 0.0), record.supervisor.last("exit")
    end = min(filter(None, (left.get("time"), process.last("end").get("time"))), default=_last_reading(record))
    if (left.get("asked") or 0) > stepped:  # what it does once it has been told to stop is no stall
        end = min(end, left["asked"])
    least = min(LONG_GAP, record.supervisor.last("patience").get("seconds", PATIENCE))
    usual = last["seconds"] / max(1, last["steps"])
    long = max(least, GAP_STEPS * usual, UNWRITTEN * (stepped - (intervals or worked)[0]["start"]))
    return float(end - stepped) if end - stepped > long else None


def _awaits_requests(process: Events) -> bool:
    """Its very last slices may hold its shutdown."""
    slices = process.all("slice")[-LAST_SLICES:]
    rows = [row for one in slices if one["serves"] for row in one["sites"]]
    return bool(2 * sum(row[2] for row in rows if row[1] == QUIET) > sum(one["seconds"] for one in slices))


def _last_line(record: Record, process: Events) -> Location | None:
    """A line that the job merely passed through when it was last seen would mislead."""
    end = process.last("end").get("time") or record.supervisor.last("exit")["time"]
    for pause in record.supervisor.all("pause"):
        if pause["pid"] == identity(process)["pid"] and pause["still"] >= STOOD and end - pause["time"] < FRESH:
            return stack_in(pause).location
    return None
