"""Finds what in a dataset would make DataLoader workers wrong. It only reads, and runs no code of the job."""

from __future__ import annotations

import collections
import functools
import io
import itertools
import multiprocessing
import os
import sys
import types
from typing import Any, Callable, Iterator

from . import system
from .backends import on_gpu

MOST_PARTS = 100  # attributes of one object
MOST_OBJECTS = 3000
_HANDLES = ("ZipFile", "TarFile", "NpzFile", "File", "Connection", "VideoCapture", "VideoReader")
_GENERATORS = ("Generator", "RandomState", "Random")
_PLAIN = (type(None), bool, int, float, str, bytes)
_NEVER_PICKLED = ("module", "generator", "lock", "RLock", "Environment", "dict_keys", "dict_values")
_SENT = ("collate_fn", "worker_init_fn", "dataset")  # to each worker


def traits(option: Callable[[str], Any]) -> dict[str, Any]:
    """Of a loader with these options. One that already has workers can evidently take them."""
    dataset, workers = option("dataset"), option("num_workers") or 0
    spawns = not workers and start_method(option("multiprocessing_context")) != "fork"
    return {
        "dataset": type(dataset).__name__,
        "repeats": repeats_with_workers(dataset),
        "on_gpu": holds_gpu_tensors(dataset),
        "holds_file": holds_file(dataset),
        "unpicklable": next((name for name in _SENT if spawns and _cannot_be_pickled(option(name))), None),
        "told_the_epoch": any("set_epoch" in vars(kind) for layer in layers(dataset) for kind in type(layer).__mro__),
        "draws": workers < 2 and _holds_generator(dataset) and not _reseeds(dataset, option("worker_init_fn")),
    }


def start_method(context: Any) -> str:
    if isinstance(context, str):
        return context
    return str((context or multiprocessing).get_start_method(True) or multiprocessing.get_all_start_methods()[0])


def _fields(value: Any) -> dict[str, Any]:
    try:
        fields = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return fields if type(fields) is dict else {}


def layers(dataset: Any, depth: int = 4) -> Iterator[Any]:
    """It, and those that it wraps, as a `Subset`, a `ConcatDataset` or a class that adds a transform does."""
    yield dataset
    fields = _fields(dataset)
    several: Any = fields.get("datasets")
    kind = sys.modules["torch.utils.data"].Dataset
    held = itertools.islice(fields.items(), MOST_PARTS)
    wrapped = [value for name, value in held if name == "dataset" or kind in type(value).__mro__]
    for inner in [*wrapped, *(several[:MOST_PARTS] if type(several) in (list, tuple) else ())]:
        yield from layers(inner, depth - 1) if inner is not None and depth else ()


def _parts(dataset: Any) -> list[Any]:
    """The attributes of a dataset and of those that it wraps."""
    inner = itertools.islice(layers(dataset), MOST_PARTS)
    values = [value for one in inner for value in itertools.islice(_fields(one).values(), MOST_PARTS)]
    return values + [value[0] for value in values if type(value) in (list, tuple) and value]


def _reachable(root: Any, opaque: Callable[[Any], bool] = lambda value: False) -> list[Any]:
    """The objects nearest to the root, such as a transform in a list of them."""
    found, seen = [root], {id(root)}
    for value in found:
        if len(found) < MOST_OBJECTS and not opaque(value):
            new = {id(part): part for part in _held_by(value) if type(part) not in _PLAIN and id(part) not in seen}
            seen.update(new)
            found += new.values()
    return found


def _held_by(value: Any) -> list[Any]:
    kind = type(value)
    if kind in (list, tuple):
        return list(value[:32])
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind is types.MethodType:
        return [value.__self__]
    if issubclass(kind, (type, types.ModuleType)) or kind.__module__ == "logging":
        return []
    return list(itertools.islice((value if kind is dict else _fields(value)).values(), MOST_PARTS))


def holds_gpu_tensors(dataset: Any) -> bool:
    return any(type(value).__name__ == "Tensor" and on_gpu(value) for value in _parts(dataset))


def holds_file(dataset: Any) -> bool:
    return any(issubclass(type(part), io.IOBase) or type(part).__name__ in _HANDLES for part in _parts(dataset))


def file_system(dataset: Any) -> str | None:
    for value in _parts(dataset):
        path = str(value) if type(value) is str or str(type(value).__module__).startswith("pathlib") else ""
        if os.sep in path and "\0" not in path and os.path.exists(path):
            return system.file_system(path)
    return None


def _asks_which_worker(dataset: Any) -> bool:
    methods = (method for kind in type(dataset).__mro__ for method in vars(kind).values())
    return any(type(one) is types.FunctionType and "get_worker_info" in one.__code__.co_names for one in methods)


def repeats_with_workers(dataset: Any) -> bool:
    """Each worker of an IterableDataset gives all of its data, unless it asks which worker it is."""
    iterable = sys.modules["torch.utils.data"].IterableDataset
    return iterable in type(dataset).__mro__ and not _asks_which_worker(dataset)


def _holds_generator(dataset: Any) -> bool:
    """Every worker gets a copy of such a one, in the same state."""
    return any(type(value).__name__ in _GENERATORS for value in _reachable(dataset))


def _reseeds(dataset: Any, worker_init_fn: Any) -> bool:
    by_function = type(worker_init_fn) is types.FunctionType and "dataset" in worker_init_fn.__code__.co_names
    return by_function or _asks_which_worker(dataset)


def _cannot_be_pickled(root: Any) -> bool:
    """A new Python is sent functions and classes by name, and must be able to import them."""
    return any(map(_has_no_pickle, _reachable(root, _pickles_itself)))


def _pickles_itself(value: Any) -> bool:
    own = [kind for kind in type(value).__mro__ if kind.__module__ not in ("builtins", "functools")]
    return any(name in vars(kind) for kind in own for name in ("__getstate__", "__reduce__", "__reduce_ex__"))


def _has_no_pickle(value: Any) -> bool:
    kind = type(value)
    if kind.__name__ in _NEVER_PICKLED and kind.__module__ in ("builtins", "_thread"):
        return True
    named = value if kind is types.FunctionType or issubclass(kind, type) else kind
    in_notebook = named.__module__ == "__main__" and "__file__" not in vars(sys.modules["__main__"])
    return ("<" in named.__qualname__ or in_notebook) and not _pickles_itself(value)


def state(dataset: Any) -> dict[Any, Any]:
    """Its attributes, in a form that tells when one has been assigned."""
    return {
        (id(layer), name): value if type(value) in _PLAIN else id(value)
        for layer in itertools.islice(layers(dataset), MOST_PARTS)
        for name, value in itertools.islice(_fields(layer).items(), MOST_PARTS)
    }


def sizes(dataset: Any) -> dict[Any, Any]:
    """The lengths of its containers, and of those of its attributes. A full deque changes at its end."""
    owners = [*itertools.islice(layers(dataset), MOST_PARTS), *_parts(dataset)[:MOST_PARTS]]
    return {
        id(value): (len(value), id(value[-1]) if type(value) is collections.deque and value else 0)
        for owner in owners
        if str(type(owner).__module__).partition(".")[0] not in ("logging", "torch", "datasets", "transformers")
        for value in itertools.islice(_fields(owner).values(), MOST_PARTS)
        if type(value) in (list, dict, set, collections.deque, collections.OrderedDict, collections.defaultdict)
    }
