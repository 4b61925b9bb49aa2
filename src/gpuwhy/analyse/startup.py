"""What the time before the steady run went to."""

from __future__ import annotations

import collections
import re
from typing import Iterator

from gpuwhy.analyse.frames import Stack, Stacks
from gpuwhy.facts.job import Preparation, StartupKind
from gpuwhy.location import Location
from gpuwhy.record import events
from gpuwhy.record.reader import Events, Record

# The first that fits: a library function that is running, or the text of a line of the user's.
_KINDS: tuple[tuple[StartupKind, tuple[str, ...], str], ...] = (
    ("imports", (), r"^(import|from) [\w.]"),
    (
        "network",
        (
            *("huggingface_hub.file_download", "huggingface_hub._snapshot_download", "datasets.download"),
            *("torch.hub:download", "torchvision.datasets.utils:download", "urllib.request", "http.client"),
            *("requests.sessions", "httpx"),
        ),
        r"$^",
    ),
    (
        "compiling",
        (
            *("torch._dynamo.convert_frame", "torch._inductor.compile_fx", "torch._inductor.async_compile"),
            *("triton.compiler", "torch.jit._script:script", "torch.jit._trace:trace", "torch.utils.cpp_extension"),
            "numba.core.dispatcher",
        ),
        r"$^",
    ),
    ("cuda", ("torch.cuda:_lazy_init",), r"$^"),
    ("ranks", ("torch.distributed.distributed_c10d:", "torch.distributed.rendezvous"), r"$^"),
    (
        "model",
        (
            *("transformers.modeling_utils:from_pretrained", "transformers.models.auto", "diffusers.loaders"),
            *("diffusers.pipelines.pipeline_utils:from_pretrained", "diffusers.models.modeling_utils:from_pretrained"),
            *("safetensors", "torch.nn.init", "torch.nn.modules.module:_apply", "torch.nn.modules.module:load_state"),
            *("torch.jit._serialization:load", "torchvision.models._api", "timm.models._builder"),
        ),
        r"from_pretrained\(|load_state_dict\(|torch\.load\(.*(model|ckpt|checkpoint|weight)",
    ),
    (
        "data",
        (
            *("torch.utils.data", "torchvision.datasets", "torchaudio.datasets", "datasets.", "timm.data"),
            *("ultralytics.data", "pycocotools", "pandas.io", "webdataset", "monai.data", "mmengine.dataset"),
        ),
        r"(?i)data_?(set|loader)\w*\(",
    ),
)
_PREPARING = ("imports", "network", "compiling", "cuda", "ranks", "model")


def kind_of(stack: Stack) -> StartupKind | None:
    leaf = stack.leaf
    if leaf and leaf.function == "<module>" and leaf.installed and leaf.module != "__main__":
        return "imports"
    by_library = (kind for kind, functions, _ in _KINDS if stack.passes(functions))
    # An outer line may be the import of the script that does all the work.
    by_line = (
        kind
        for position, frame in enumerate(stack.own)
        for kind, _, pattern in _KINDS
        if re.search(pattern, frame.code) and not (position and kind == "imports")
    )
    return next(by_library, None) or next(by_line, None)


def is_preparing(one: events.Slice, stacks: Stacks) -> bool:
    """Whether a slice went mostly to what a job does once."""
    seconds = [(row.seconds, kind_of(stacks[row.stack]) in _PREPARING) for row in one.sites]
    return 2 * sum(part for part, preparing in seconds if preparing) > sum(part for part, _ in seconds)


def startup_of(record: Record, process: Events, stacks: Stacks, end: float) -> tuple[Preparation, ...]:
    """The parts of the time from the command's start to `end`, the longest first. Empty if it was not sampled."""
    if not any(one.start < end for one in process.all(events.Slice)):
        return ()
    seconds: dict[StartupKind, collections.Counter[Location | None]] = collections.defaultdict(collections.Counter)
    for kind, location, more in _parts(record, process, stacks, end):
        seconds[kind][location] += more  # type: ignore[assignment]
    found = [Preparation(kind, sum(lines.values()), _primary_line(lines)) for kind, lines in seconds.items()]
    return tuple(sorted((part for part in found if part.seconds > 0), key=lambda part: -part.seconds))


def _parts(
    record: Record, process: Events, stacks: Stacks, end: float
) -> Iterator[tuple[StartupKind, Location | None, float]]:
    began, asked = record.manifest.started, process.start.time
    torch = process.last(events.Torch)
    imported = torch.time if torch else asked
    stepping = min((interval.end for interval in process.all(events.Interval)), default=end)
    yield "before_torch", None, asked - began
    yield "imports", None, imported - asked
    unseen = end - imported
    for one in process.all(events.Slice):
        inside = max(0.0, min(one.seconds, end - one.start))
        unseen, whole = unseen - inside, sum(row.seconds for row in one.sites)
        for number, phase, sampled, _, _ in one.sites if inside and whole else ():
            stack = stacks[number]
            in_steps = phase in ("forward", "backward") or one.start >= stepping
            yield kind_of(stack) or ("first_steps" if in_steps else "other"), stack.location, inside * sampled / whole
    yield "other", None, max(0.0, unseen)


def _primary_line(lines: collections.Counter[Location | None]) -> Location | None:
    [(line, seconds)] = lines.most_common(1)
    return line if 2 * seconds > sum(lines.values()) else None
