"""The parts of torch that are private, or that some versions lack. One that fails costs only its own measurement."""

from __future__ import annotations

import functools
from typing import Any, Callable

from .tracebacks import reraise_signal_error

_TRACE = "What each step allocates, which the largest batch and the source of a leak are judged by"
_LOADERS = "The loaders' settings, and the exact wait for data"

# By its path from `torch`, with what is unknown without it.
COSTS = {
    "_C._cuda_attach_out_of_memory_observer": "What fills the GPU at the moment when it runs out",
    "_C._cuda_getArchFlags": "Which GPUs this PyTorch has kernels for",
    "_C._get_tracing_state": "Which calls of the model only trace it, and are no steps",
    "_dynamo.eval_frame.skip_code": "The steps that are taken inside a compiled function",
    "autograd._profiler_enabled": "Whether the profiler was on",
    "cuda._lazy_init": "The line that started CUDA",
    "cuda._sleep": "The GPU's own time for a step of many short kernels",
    "cuda.memory._record_memory_history_impl": _TRACE,
    "cuda.memory._snapshot": _TRACE,
    "cuda.memory_stats_as_nested_dict": "The job's GPU memory, and which lines outside the model launch kernels",
    "distributed.distributed_c10d._update_default_pg": "Which ranks wait for which",
    "utils.data.dataloader._BaseDataLoaderIter": _LOADERS,
    "utils.data.dataloader._DatasetKind.create_fetcher": "What the loaders' workers spend their time on",
    "utils.data.dataloader._MultiProcessingDataLoaderIter": _LOADERS,
    "utils.data.dataloader._SingleProcessDataLoaderIter": _LOADERS,
}
# Of a loader's iterator. A default in place of one would become advice about a setting that the job does not have.
ITERATOR_FIELDS = (
    "_dataset",
    "_dataset_kind",
    "_index_sampler",
    "_num_workers",
    "_num_yielded",
    "_persistent_workers",
    "_pin_memory",
)


class MissingInterface(Exception):
    """`Journal.fault` records it as something unknown, and as no fault of the probe's."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.name, self.cost = f"torch.{path}", COSTS[path]


def find(torch: Any, path: str) -> Any:
    try:
        return _follow(torch, path)
    except Exception as error:
        reraise_signal_error(error)
        raise MissingInterface(path) from None


def call(torch: Any, path: str, *arguments: Any, **keywords: Any) -> Any:
    try:
        return _follow(torch, path)(*arguments, **keywords)
    except Exception as error:
        reraise_signal_error(error)
        if "CUDA error" in str(error):  # the job's, which any call would have met
            raise
        raise MissingInterface(path) from None


def optional(torch: Any, *paths: str) -> Callable[[], Any]:
    """The first of these functions that exists and works, or else one that returns False."""
    for path in paths:
        try:
            function: Callable[[], Any] = _follow(torch, path)
            function()
        except Exception as error:
            reraise_signal_error(error)
            continue
        return function
    return _no


def iterator_fields(iterator: Any) -> dict[str, Any]:
    fields: dict[str, Any] = vars(iterator)
    if not all(name in fields for name in ITERATOR_FIELDS):
        raise MissingInterface("utils.data.dataloader._BaseDataLoaderIter")
    return fields


def _follow(torch: Any, path: str) -> Any:
    return functools.reduce(getattr, path.split("."), torch)


def _no() -> bool:
    return False
