"""What fills the job's GPU, the largest batch that would fit, and the state in which it ran out."""

from __future__ import annotations

from typing import Sequence

from gpuwhy.analyse import gpu_readings
from gpuwhy.analyse.batches import Batches, input_of
from gpuwhy.analyse.frames import Stacks
from gpuwhy.analyse.leak import leak_of
from gpuwhy.facts.job import Job
from gpuwhy.facts.machine import Gpu
from gpuwhy.facts.memory import Contents, Holder, Input, Memory, OomSnapshot, OutOfMemory
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.record.reader import Event, Events, Record
from gpuwhy.units import size

USABLE = 0.93  # of the room: the allocator's blocks never pack perfectly
WITH_A_SPARE = 0.99  # the same, with room set aside for one more of the largest block
UNEVEN = 0.8  # of the estimate: blocks of changing sizes leave more gaps
BACKWARD_EXTRA = 1.35  # what the backward pass adds to the stored activations, where it could not be traced


def memory_of(record: Record, process: Events, stacks: Stacks, job: Job) -> Memory:
    if not job.gpus:
        return Memory()
    failure = failure_of(process)
    gpu = next((gpu for gpu in job.gpus if gpu.cuda_index == failure.get("device")), job.gpus[0])
    holders, desktop, own = _others(record, process, gpu)
    footprints = [one for one in process.all("footprint") if one["trained"] == job.trains and one["total"]]
    state = process.last("memory") or process.last("footprint") or failure
    estimable = len(job.gpus) == 1 and not process.all("replay")
    estimate = _estimate(footprints, record, process, job) if estimable else None
    leak = leak_of(process, _room(state) if state.get("total") else None)
    estimate = None if leak else estimate
    graph = process.last("graph")
    return Memory(
        _contents(_at_its_fullest(state, footprints, process), holders, desktop, own) if state.get("total") else None,
        estimate[0] if estimate else None,
        estimate[1] if estimate else None,
        leak,
        stacks[graph["stack"]].location if graph else None,
        _oom(process, stacks, failure, _contents(failure, holders, desktop, own)) if failure.get("total") else None,
        holders,
        desktop,
    )


def _failures(process: Events) -> list[Event]:
    """cuDNN asks for more than there is and then makes do with less, which the job never hears of."""
    heard = {error["steps"] for error in process.all("error") if "out of memory" in error["text"]}
    return [one for one in process.all("oom") if one["phase"] not in ("forward", "backward") or one["steps"] in heard]


def failure_of(process: Events) -> Event:
    failures = _failures(process)
    fatal = any(error["fatal"] and "out of memory" in error["text"] for error in process.all("error"))
    # The first failure has the cause. Later ones may be its effect, unless they ended the job.
    latest = [one for one in failures if one["steps"] == failures[-1 if fatal else 0]["steps"]]
    return latest[-1] if latest else {}


def symptom_of(process: Events, stacks: Stacks, memory: Memory) -> Symptom | None:
    """For a job that caught the error, and so left no message."""
    failure = failure_of(process)
    if not memory.oom:
        return None
    contents, fraction = memory.oom.contents, failure["fraction"] or 1
    figures = OutOfMemory(
        requested=failure["requested"],
        gpu=failure["device"],
        total=failure["total"],
        free=failure["free"],
        allocated=failure["allocated"],
        cached=failure["reserved"] - failure["allocated"],
        allowed=int(fraction * failure["total"]) if fraction < 1 else None,
        own=None if contents.context is None else failure["reserved"] + contents.context,
        processes=tuple((holder.pid, holder.size) for holder in memory.holders if holder.size),
    )
    quote = f"torch could not allocate {size(failure['requested'])}, and the job caught the error."
    return Symptom("gpu-out-of-memory", quote, {"figures": figures}, stacks[failure["stack"]].location)


def _others(record: Record, process: Events, gpu: Gpu) -> tuple[tuple[Holder, ...], int, int | None]:
    """Other processes, what the desktop held before the job began, and all that the job holds where NVML says."""
    readings = gpu_readings.readings_of(gpu, record.supervisor)
    moment = failure_of(process).get("time") or process.last("end").get("time") or float("inf")
    before = [reading for reading in readings if reading["time"] <= moment][-1:]
    ours = gpu_readings.own_pids(record, process, readings)
    people = {event["pid"]: event for event in record.supervisor.all("process")}
    listed = {int(pid): held for reading in before for pid, held in reading["processes"].items()}
    holders = [
        Holder(pid, held, people.get(pid, {}).get("name"), people.get(pid, {}).get("user"))
        for pid, held in listed.items()
        if pid not in ours
    ]
    first: Event = readings[0] if readings else {"memory": None}
    desktop = first["memory"] - sum(filter(None, first["processes"].values())) if first["memory"] else 0
    desktop -= (gpu.memory_bytes or 0) - process.last("card")["memory"] if desktop else 0  # the driver's own
    early = bool(readings) and readings[0]["time"] < process.last("cuda").get("time", 0)
    own = next((held for pid, held in listed.items() if pid in ours), None)
    return tuple(sorted(holders, key=lambda holder: -(holder.size or 0))), max(0, desktop) * early, own


def _at_its_fullest(state: Event, footprints: Sequence[Event], process: Events) -> Event:
    """The job may have freed its model by the end, and a peak from before the first step is not the steps'."""
    peaks = [sum(point) for one in footprints for point in one["points"] or [[one["fullest"]]]]
    series = [interval["memory"] for interval in process.all("stretch") if interval["memory"]]
    peak = state["peak"] if not peaks or (series and state["peak"] > series[0][3]) else max(peaks)
    if peaks and _searches(process):
        peak = min(peak, max(peaks) + _cache_growth(footprints, series))
    parts = {
        name: max(one[name] for one in (state, *footprints))
        for name in ("parameters", "trainable", "gradients", "optimizer")
    }
    reserved = max([state["reserved"], peak, *(row[2] for row in series)])
    return {
        **state,
        **parts,
        "allocated": peak,
        "reserved": reserved,
        "free": state["free"] + state["reserved"] - reserved,
    }


def _searches(process: Events) -> bool:
    """cuDNN's search borrows gigabytes for each new shape, so torch's peak says nothing of the steps."""
    convolves = any(model.get("convolutional") for model in process.all("model"))
    return convolves and any(settings.get("benchmark") for settings in process.all("settings"))


def _cache_growth(footprints: Sequence[Event], series: Sequence[Sequence[int]]) -> int:
    """The search gives its memory back to the driver. What a larger step needed stays in torch's cache."""
    traced = max(one["reserved"] for one in footprints)
    return int(max([traced, *(row[2] for row in series if row[0] >= footprints[0]["step"])]) - traced)


def _contents(state: Event, holders: Sequence[Holder], desktop: int, own: int | None) -> Contents:
    outside = max(0, state["total"] - state["free"] - state["reserved"])
    known = own is not None or desktop or any(holder.size for holder in holders)
    others = min(outside, desktop + sum(holder.size or 0 for holder in holders))
    gradients = min(state["gradients"], max(0, state["allocated"] - state["parameters"] - state["optimizer"]))
    return Contents(
        state["total"],
        state["parameters"],
        state["trainable"],
        gradients,
        state["optimizer"],
        activations=max(0, state["allocated"] - state["parameters"] - gradients - state["optimizer"]),
        cache=state["reserved"] - state["allocated"],
        context=outside - others if known else None,
        others=others if known else outside,
        optimizers=tuple(state["optimizers"]),
    )


def _room(state: Event) -> int:
    return int(min(state["free"] + state["reserved"], (state["fraction"] or 1) * state["total"]))


def _estimate(
    footprints: Sequence[Event], record: Record, process: Events, job: Job
) -> tuple[int | None, Input] | None:
    """The largest batch, unless a longer input than any so far may yet come; and the input that it rests on."""
    batches = Batches(process, job.trains)
    traced = [(one, given) for one in footprints for given in [batches.confirmed(one["input"])] if given]
    if not traced or job.threaded:  # each thread would hold a batch of its own
        return None
    usual = max((given for _, given in traced), key=lambda given: given.batch)
    longest = batches.longest(usual)
    found = _max_batch(traced, footprints, process, longest)
    if not found or not longest:
        return found
    end, ending = process.last("end"), record.supervisor.last("exit")
    finished = bool(end) and not (end["stopped"] or job.crash or ending.get("signals") or ending.get("code"))
    # The peak shows what the longest input needs only if that came in a full batch.
    known = batches.saw_all(usual, finished) and longest.batch >= usual.batch
    return (found[0] if known else None), longest


def _max_batch(
    traced: Sequence[tuple[Event, Input]], footprints: Sequence[Event], process: Events, longest: Input | None
) -> tuple[int, Input] | None:
    """The traced step that allows the least, allowing for what other steps held on top of the traced ones."""
    later = [
        row
        for interval in process.all("stretch")
        for row in [interval["memory"]]
        if row and row[0] >= traced[0][0]["step"]
    ]
    optimizer = max(one["optimizer"] for one in (*footprints, process.last("memory") or footprints[0]))
    seen = max(sum(point) for one, _ in traced for point in _points(one))
    peaks = [row[3] for row in later[-1:] if row[3] > later[0][3]]
    if longest:  # a peak from before the steps may hide that of the longest input
        peaks = [process.last("memory").get("peak", 0), *(row[3] for row in later)]
    longer = max(0, max(peaks, default=0) - seen - (optimizer - traced[-1][0]["optimizer"]))
    longer = _cache_growth(footprints, later) if _searches(process) else longer
    estimates = []
    for one, given in traced:
        state = optimizer - one["optimizer"]
        # A small tensor that lasts, such as cuBLAS's workspace, can be cut from a freed large block and so spoil it.
        fits = [
            (usable * _room(one) - fixed - state) * given.batch / (scaled + longer + spare)
            for usable, spare in ((USABLE, 0), (WITH_A_SPARE, one.get("largest", 0)))
            for fixed, scaled in _points(one)
            if scaled > 0
        ]
        held = max([one["reserved"], *(row[2] for row in later[-1:])])
        least = given.batch if held <= one["total"] else 1  # Windows runs a batch that does not fit, slowly
        estimates += [(max(least, int(min(fits) * (UNEVEN if longest else 1))), given)] if fits else []
    return min(estimates, key=lambda estimate: estimate[0], default=None)


def _points(footprint: Event) -> list[list[int]]:
    stored = footprint["fullest"] - footprint["held"]
    extra = footprint["trainable"] * footprint["trained"]
    points: list[list[int]] = footprint["points"] or [[footprint["held"] + extra, int(BACKWARD_EXTRA * stored)]]
    return (
        points
        if footprint["points"] or footprint["trained"]
        else [[footprint["held"], footprint["peak"] - footprint["held"]]]
    )


def _oom(process: Events, stacks: Stacks, failure: Event, contents: Contents) -> OomSnapshot:
    model, given = failure.get("model", {}), input_of(failure["input"])
    alike = [one for one in _failures(process) if one["learning"] == failure["learning"]]
    least = min((one.batch for one in (input_of(event["input"]) for event in alike) if one), default=None)
    survived = _survived(process)
    return OomSnapshot(
        contents,
        failure["requested"],
        _room(failure),
        failure["steps"],
        failure["phase"],
        survived=survived,
        learning=failure["learning"],
        fed=failure["fed"],
        input=given,
        graph_in_eval=stacks[failure["graph_in_eval"]].location,
        model_count=model.get("count"),
        model_bytes=model.get("bytes"),
        progress=model.get("progress"),
        checkpointing=model.get("checkpointing", False),
        least_failed=least,
        went_on_with=_went_on_with(process, failure, least) if survived and least else None,
    )


def _inputs_after_failures(process: Events) -> list[Event]:
    failures = process.all("oom")
    if failures[-1].get("last"):  # that the probe records; there may have been more
        return []
    return [event for event in process.all("input") if event["position"] > failures[-1]["position"]]


def _survived(process: Events) -> bool:
    """The model ran again. Tries before the first backward pass count as one step, but their inputs differ."""
    if any(error["fatal"] and "out of memory" in error["text"] for error in process.all("error")):
        return False
    stepped = process.last("end").get("steps", 0) > process.all("oom")[-1]["steps"]
    return bool(stepped or _inputs_after_failures(process))


def _went_on_with(process: Events, failure: Event, least_failed: int) -> int | None:
    """A job that skips the batch goes on with the same size, which its loader still gives."""
    later = [event for event in _inputs_after_failures(process) if event["learning"] == failure["learning"]]
    size = max((max(event["input"][0], event["fed"]) for event in later), default=0)
    return size if 0 < size < least_failed else None
