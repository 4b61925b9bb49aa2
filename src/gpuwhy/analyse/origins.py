"""Where the user sets the job's options, from what the probe traced."""

from __future__ import annotations

from dataclasses import replace

from gpuwhy.analyse.invocation import Invocation
from gpuwhy.facts.datasets import MadeLoader
from gpuwhy.facts.origins import Flag, Origin
from gpuwhy.location import Location
from gpuwhy.record import events
from gpuwhy.record.reader import Events


def of_loader(loader: events.Loader, process: Events, manifest: events.Manifest) -> dict[str, Origin]:
    """One line may make several loaders. Of those that look alike, only what they share is known."""
    traces = [one for one in _traces_at(loader.stack, process) if one.num_workers == loader.workers]
    alike = [one for one in traces if one.batch_size == loader.batch_size]
    return {name: one for name, one in _shared(alike or traces, manifest).items() if alike or name != "batch_size"}


def with_origins(made: MadeLoader, process: Events, manifest: events.Manifest) -> MadeLoader:
    traces = _traces_at(made.stack, process)
    defaults = [name for one in traces[:1] for name in one.defaults if all(name in other.defaults for other in traces)]
    return replace(made, origins=_shared(traces, manifest), defaults=tuple(defaults))


def _traces_at(stack: int | None, process: Events) -> list[events.Origins]:
    return [one for one in process.all(events.Origins) if (one.of, one.stack) == ("loader", stack)]


def _shared(traces: list[events.Origins], manifest: events.Manifest) -> dict[str, Origin]:
    found = [origins_in(one, manifest) for one in traces] or [{}]
    return {name: one for name, one in found[0].items() if all(one == other.get(name) for other in found)}


def of_job(process: Events, manifest: events.Manifest) -> dict[str, Origin]:
    """What a trainer is given counts before what the loop around a model shows."""
    found: dict[str, Origin] = {}
    traces = process.all(events.Origins)
    for trace in [one for one in reversed(traces) if one.of == "model"] + [
        one for one in traces if one.of == "trainer"
    ]:
        found.update(origins_in(trace, manifest))
    if "no_cuda" in found:
        found["device"] = found.pop("no_cuda")
    half, brain = found.pop("fp16", None), found.pop("bf16", None)
    if half and brain:
        found["precision"] = replace(half, also=(brain,))
    return found


def origins_in(trace: events.Origins, manifest: events.Manifest) -> dict[str, Origin]:
    invocation = Invocation(trace.argv or [""], trace.module, manifest.typed or [], manifest.shell_script)
    found = {name: _origin(stored, invocation) for name, stored in trace.origins.items()}
    return {name: origin for name, origin in found.items() if origin}


def _origin(stored: events.Origin, invocation: Invocation) -> Origin | None:
    origin = Origin(
        stored.kind,
        stored.name,
        Location(stored.file, stored.line, stored.code) if stored.file else None,
        stored.column,
        stored.text,
        stored.value,
        Flag(stored.aliases, stored.on, stored.off, stored.before, stored.joined) if stored.kind == "flag" else None,
        stored.syntax,
        stored.call,
        most=stored.most,
        choices=stored.choices,
        spellings=None if stored.spellings is None else dict(stored.spellings),
    )
    if origin.kind == "variable":
        return origin if invocation.inherits(origin.name, stored.is_set) else None
    return invocation.placed(origin) if origin.kind in ("flag", "key") else origin
