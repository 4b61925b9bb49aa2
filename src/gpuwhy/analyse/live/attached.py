"""Joins py-spy's stacks with NVML's periods: which lines a running job is on while its GPU is idle."""

from __future__ import annotations

import bisect
import collections
import functools
import linecache
import re
from typing import Mapping, Sequence

from gpuwhy.analyse.costs import Site, costs_of
from gpuwhy.analyse.frames import Frame, Stack, Stacks
from gpuwhy.analyse.kinds import Kinds, activity_of
from gpuwhy.analyse.source import feeding_of
from gpuwhy.collect.spy import Frames, Round, Span
from gpuwhy.facts.job import Cost
from gpuwhy.facts.watched import Profile, Watched
from gpuwhy.probe.names import QUOTED
from gpuwhy.record.reader import Events

MIN_SECONDS = 0.5  # of stacks
_INSTALLED = re.compile(
    r"(?i).*/(?:site-packages|dist-packages|lib/python3[\d.t]*|(?-i:Lib))/(.*?)(?:/__init__)?\.pyx?"
)
_CALL = "torch.nn.modules.module:_call_impl"
_PHASES = (
    ("loading", ("torch.utils.data",)),
    ("backward", ("torch.autograd:backward", "torch._tensor:backward")),
    ("forward", (_CALL,)),
)
_FOR_WORKERS = ("torch.utils.data.dataloader:_get_data", "multiprocessing.")
_MAY_WAIT = re.compile(r"\b(float|int|bool|print)\(|\.numpy\(|^(if|while|assert)\b")  # if it is given a tensor


def profile_of(job: Watched, rounds: Sequence[Round]) -> Profile | None:
    spans = [span for one in rounds if one.pid == job.pid for span in _stepping_thread(one.threads)]
    if job.pid is None or sum(span.end - span.start for span in spans) < MIN_SECONDS:
        return None
    sites = _sites(spans, on_gpu=job.gpu is not None or job.doubtful)
    if job.periods:
        _charge_idle_time(sites, spans, job.periods)
    else:
        for site in sites.values():
            site.idle = site.seconds
    loading = [site for site in sites.values() if site.kind == "loading"]
    waiting = sum(site.idle for site in loading if site.stack.passes(_FOR_WORKERS))
    for_workers = waiting > sum(site.idle for site in loading) / 2
    in_model = sum(site.seconds for site in sites.values() if site.phase in ("forward", "backward"))
    others = [one for one in rounds if one.pid != job.pid] if for_workers else []
    return Profile(job.pid, costs_of(sites.values()), in_model, for_workers, _worker_costs(others))


@functools.lru_cache(maxsize=4096)
def _frame(file: str, line: int, function: str) -> Frame:
    installed = _INSTALLED.fullmatch(file.replace("\\", "/"))
    frozen = re.fullmatch(r"<frozen (.*)>", file)
    module = installed[1].replace("/", ".") if installed else frozen[1] if frozen else "__main__"
    code = "" if file.startswith("<") else linecache.getline(file, line).strip()[:QUOTED]
    return Frame(file, line, code, function, module, bool(installed or frozen))


def _stack(frames: Frames) -> Stack:
    return Stack(_frame(*frame) for frame in frames)


def _phase(stack: Stack) -> str:
    return next((phase for phase, functions in _PHASES if stack.passes(functions, everywhere=True)), "")


def _stepping_thread(threads: Sequence[Sequence[Span]]) -> Sequence[Span]:
    """The main thread, unless that never moves while another one runs the model."""

    def rank(spans: Sequence[Span]) -> tuple[bool, bool, int]:
        distinct = {span.frames for span in spans}
        main = spans[0].frames[-1][2] != "_bootstrap"
        steps = len(distinct) > 1 and (main or any(_phase(_stack(one)) == "forward" for one in distinct))
        return steps, main, len(distinct)

    return max(threads, key=rank, default=())


def _sites(spans: Sequence[Span], on_gpu: bool) -> dict[Frames, Site]:
    """Their times are shares of all the spans."""
    seconds: dict[Frames, float] = collections.defaultdict(float)
    for span in spans:
        seconds[span.frames] += span.end - span.start
    whole = sum(seconds.values())
    stacks = {frames: _stack(frames) for frames in seconds}
    sites = {frames: Site(stack, _phase(stack), seconds=seconds[frames] / whole) for frames, stack in stacks.items()}
    callers = {frame for site in sites.values() if site.phase == "forward" for frame in _callers(site.stack)}
    nothing = Events(())
    kinds = Kinds(nothing, Stacks(nothing), feeding_of(callers), on_gpu)
    for site in sites.values():
        site.kind = kinds.of(site.stack, site.phase, site.seconds, site.seconds)
    return sites


def _callers(stack: Stack) -> list[Frame]:
    """The user's lines that lead to the model."""
    outermost = max(number for number, frame in enumerate(stack.frames) if frame.name == _CALL)
    return [frame for frame in stack.frames[outermost:] if frame in stack.own]


def _turn(site: Site) -> int:
    """Idle time goes first to lines that surely do not wait for the GPU, and last to those that surely do."""
    if site.kind in ("launching", "copying", "waiting"):
        return {"launching": 2, "copying": 3, "waiting": 4}[site.kind]
    leaf = site.stack.leaf
    if leaf and not leaf.installed and _MAY_WAIT.search(leaf.code) and site.kind != "loading":
        return 3
    return int(site.kind != "loading" and activity_of(site.stack) in (None, "torch"))


def _charge_idle_time(
    sites: Mapping[Frames, Site], spans: Sequence[Span], periods: Sequence[tuple[float, float, float]]
) -> None:
    """NVML says how much of a period was idle, but not when. So each period's is shared out among its stacks."""
    turns, ends, covered = {frames: _turn(site) for frames, site in sites.items()}, [span.end for span in spans], 0.0
    for start, end, busy in periods:
        parts: dict[int, list[tuple[Site, float]]] = collections.defaultdict(list)
        for span in spans[bisect.bisect_right(ends, start) : bisect.bisect_left(ends, end) + 1]:
            if span.start < end:
                parts[turns[span.frames]].append((sites[span.frames], min(end, span.end) - max(start, span.start)))
        seen = sum(seconds for part in parts.values() for _, seconds in part)
        idle, covered = seen * (1 - busy), covered + seen
        for turn in sorted(parts):
            room = sum(seconds for _, seconds in parts[turn])
            taken = min(1.0, idle / room) if room > 0 else 0.0
            for site, seconds in parts[turn]:
                site.idle += seconds * taken
            idle -= room * taken
    for site in sites.values():
        site.idle /= covered or 1


def _worker_costs(rounds: Sequence[Round]) -> tuple[Cost, ...]:
    """Only the time in which they make a batch."""
    spans = [span for one in rounds for thread in one.threads for span in thread]
    fetching = [span for span in spans if any(function == "fetch" for _, _, function in span.frames)]
    sites = list(_sites(fetching, on_gpu=False).values())
    return costs_of(sites)
