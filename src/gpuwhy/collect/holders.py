"""Which names in this process lead to GPU memory. It follows references only, and runs none of the user's code."""

from __future__ import annotations

import collections
import contextlib
import gc
import sys
import time
from dataclasses import dataclass, field
from types import CodeType, ModuleType
from typing import Any, Dict, Iterator, Mapping, Sequence, Tuple

from gpuwhy.collect import notebook
from gpuwhy.facts.session import Holder, HolderKind, Holdings, Pool

SECONDS_FOR_A_NAME, SECONDS_IN_ALL, SECONDS_AT_LEAST = 2.0, 6.0, 0.2
BULK = 5000  # a container with more than this is most likely a dataset, and is searched last
BLOCK = 512  # the allocator rounds each tensor up to a multiple of this
# What leads to everything else in the process.
_HUBS = ("IPython.", "ipykernel.", "spyder_kernels.", "google.colab.", "zmq.", "asyncio.", "logging.", "_pytest.")

Storages = Dict[Tuple[int, int], int]  # from a device and an address to a size


@dataclass
class Reach:
    storages: Storages = field(default_factory=dict)
    graph: bool = False
    whole: bool = True


def started_torch() -> Any:
    """None unless this process has begun to use a GPU."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return sys.modules["torch"] if cuda and cuda.is_initialized() else None


def pools() -> tuple[Pool, ...]:
    """Only of GPUs that are in use: asking another for its free memory would make a context there."""
    torch, found = started_torch(), []
    for index in range(torch.cuda.device_count() if torch else 0):
        cuda = torch.cuda
        if cuda.max_memory_reserved(index):
            gpu, free = cuda.get_device_properties(index), None
            with contextlib.suppress(RuntimeError):
                free = cuda.mem_get_info(index)[0]
            used = cuda.memory_allocated(index), cuda.memory_reserved(index)
            found.append(Pool(f"cuda:{index}", gpu.name, *used, gpu.total_memory, free))
    return tuple(found)


def survey(variables: Mapping[str, object]) -> Holdings:
    torch = started_torch()
    if torch is None:
        return Holdings()
    search = Search(torch)
    roots: list[tuple[HolderKind, str, object]] = [("variable", name, value) for name, value in variables.items()]
    roots += [(kept.kind, kept.name, kept.value) for kept in notebook.kept()]
    reached = [(kind, name, value, search.reach(value)) for kind, name, value in roots]
    unsearched = tuple(dict.fromkeys(name for _, name, _, reach in reached if not reach.whole))
    return Holdings(pools(), _share_out(reached), unsearched)


def _share_out(reached: Sequence[tuple[HolderKind, str, object, Reach]]) -> tuple[Holder, ...]:
    """A storage is counted once, under the variable that holds least: so weights are the model's, not `loss`'s."""
    merged: dict[tuple[HolderKind, str], tuple[object, Reach]] = {}
    for kind, name, value, reach in reached:
        if reach.storages:
            _, whole = merged.setdefault((kind, name), (value, Reach()))
            whole.storages.update(reach.storages)
            whole.graph |= reach.graph

    def rank(key: tuple[HolderKind, str]) -> tuple[bool, int]:
        return key[0] != "variable", sum(merged[key][1].storages.values()) * (key[0] == "variable")

    owners: dict[tuple[int, int], str] = {}
    holders, outputs = [], set()
    for kind, name in sorted(merged, key=rank):
        value, reach = merged[kind, name]
        if kind == "output" and id(value) in outputs:  # `_` and `_4` are only other names for Out[4]
            continue
        outputs.update([id(value)] if kind == "output" else [])
        others = [owners[key] for key in reach.storages if key in owners]
        shared = sum(size for key, size in reach.storages.items() if key in owners)
        own = sum(reach.storages.values()) - shared
        holders.append(Holder(kind, name, type(value).__name__, own, shared, tuple(dict.fromkeys(others)), reach.graph))
        owners.update({key: name for key in reach.storages if key not in owners})
    return tuple(holders)


class Search:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        ipython = notebook.shell()
        namespaces = [vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType]
        namespaces += [sys.modules, *([ipython.user_ns, ipython.user_ns_hidden] if ipython else [])]
        self._without_tensors = set(map(id, namespaces))
        self._searched: list[object] = []  # kept, so that no id in `_without_tensors` is used again
        self._hubs: dict[int, bool] = {}
        self._deadline = time.monotonic() + SECONDS_IN_ALL

    def reach(self, root: object) -> Reach:
        found, now = Reach(), time.monotonic()
        deadline = max(now + SECONDS_AT_LEAST, min(now + SECONDS_FOR_A_NAME, self._deadline))
        seen: dict[int, object] = {}
        waiting = collections.deque([root])
        with self._torch._C.DisableTorchFunction():  # a tensor's subclass would be asked about every attribute
            while waiting and found.whole:
                thing = waiting.pop()
                if id(thing) not in seen and id(thing) not in self._without_tensors and not self._is_hub(type(thing)):
                    seen[id(thing)] = thing
                    inside = self._next_to(thing, found)
                    (waiting.extendleft if len(inside) > BULK else waiting.extend)(inside)
                    found.whole = len(seen) % 1024 != 0 or time.monotonic() < deadline
        if found.whole and not found.storages:
            self._without_tensors.update(seen)
            self._searched.append(seen)
        return found

    def _is_hub(self, kind: type) -> bool:
        if id(kind) not in self._hubs:
            module = str(getattr(kind, "__module__", ""))
            hub = issubclass(kind, (type, ModuleType, CodeType)) or f"{module}.".startswith(_HUBS)
            self._hubs[id(kind)] = hub
        return self._hubs[id(kind)]

    def _next_to(self, thing: Any, found: Reach) -> list[object]:
        kind = type(thing)
        inside: list[object] = list(filter(gc.is_tracked, gc.get_referents(thing)))
        with contextlib.suppress(RuntimeError, AttributeError):  # a tensor with no storage of its own
            if issubclass(kind, self._torch.Tensor):
                inside += [thing.grad_fn, thing.grad if thing.is_leaf else None]
                inside += [thing._indices(), thing._values()] if thing.is_sparse else []
                if thing.is_cuda:
                    storage = thing.untyped_storage() if hasattr(thing, "untyped_storage") else thing.storage()
                    _note(storage, found.storages)
            elif kind is getattr(self._torch, "UntypedStorage", None) and thing.is_cuda:
                _note(thing, found.storages)
            elif hasattr(kind, "next_functions"):  # a node of the graph that a backward pass would follow
                saved = list(_saved(thing))
                found.graph |= any(tensor.is_cuda for tensor in saved)
                inside += [*saved, *(node for node, _ in thing.next_functions), getattr(thing, "variable", None)]
        return inside


def _note(storage: Any, storages: Storages) -> None:
    size = storage.size() * storage.element_size()
    if size and storage.data_ptr():
        storages[storage.device.index, storage.data_ptr()] = -(-size // BLOCK) * BLOCK


def _saved(node: Any) -> Iterator[Any]:
    """What a node keeps for the backward pass. Unpacking would recompute a checkpoint, so only the raw form is read."""
    for name in dir(type(node)):
        with contextlib.suppress(RuntimeError):  # the backward pass has freed it
            raw = getattr(node, name) if name.startswith("_raw_saved_") else ()
            for one in raw if isinstance(raw, tuple) else (raw,):
                if getattr(one, "unpack_hook", True) is None and one.data is not None:
                    yield one.data
