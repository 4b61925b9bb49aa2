"""For the length of one step, wraps the calls that copy between host and GPU or make the host wait for it."""

from __future__ import annotations

import sys
from typing import Any, Callable, NamedTuple

from ..backends import Backend
from ..journal import Journal
from ..patches import Patches
from ..tracebacks import drop_wrapper_frame, reraise_signal_error

READS = ("item", "tolist", "nonzero", "__bool__", "__float__", "__int__", "__index__")
MOVES = ("to", "cpu", "copy_")  # and the method that is named after the GPU's device type


class Call(NamedTuple):
    name: str
    kind: str  # "upload", "download" or "wait"
    size: int = 0
    blocking: bool = True
    pinned: bool = False


class SyncCalls:
    """`begin(call)` says whether the call is of interest; if so, `end(call)` follows. Neither may raise."""

    def __init__(
        self, torch: Any, backend: Backend, journal: Journal, begin: Callable[[Call], bool], end: Callable[[Call], None]
    ) -> None:
        self._torch, self._backend, self._begin, self._end = torch, backend, begin, end
        self._patches = Patches(journal)
        self._open = False

    def open(self, compiling: Callable[[], bool]) -> None:
        self._open, self._patches.compiling = True, compiling
        for name in (*READS, *MOVES, self._backend.device_type):
            self._wrap(self._torch.Tensor, name)
        for owner, name in self._backend.synchronizing_calls():
            self._wrap(owner, name)

    def close(self) -> None:
        self._open = False
        self._patches.undo()

    def _wrap(self, owner: Any, name: str) -> None:
        original, compiling, own = getattr(owner, name), self._patches.compiling, name in vars(owner)
        is_tensors = owner is self._torch.Tensor

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if compiling() or not self._open:
                return original(*args, **kwargs)
            call = self._read(name, args, kwargs) if is_tensors else Call(name, "wait")
            noted = call is not None and self._begin(call)
            # A subclass's __torch_function__ is told which method was called, and must be told the real one.
            unwrapped = is_tensors and not own and self._is_special(args) and vars(owner).get(name) is wrapper
            if unwrapped:
                delattr(owner, name)
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                drop_wrapper_frame(error)
                raise
            finally:
                if unwrapped and self._open:
                    setattr(owner, name, wrapper)
                if call and noted:
                    self._end(call)

        self._patches.replace(owner, name, wrapper)

    def _is_special(self, args: tuple[Any, ...]) -> bool:
        return bool(self._torch.overrides.has_torch_function(args))

    def _read(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        try:
            source = args[1] if name == "copy_" else args[0]
            target = "cpu" if name in READS else self._target(name, args, kwargs)
            if {source.device.type, target} != {"cpu", self._backend.device_type}:
                return None
            if name in READS:
                return Call(name, "wait" if name != "tolist" else "download", _size(source) * (name == "tolist"))
            blocking = not (kwargs.get("non_blocking") or any(argument is True for argument in args[1:]))
            if target == "cpu":
                return Call(name, "download", _size(source), blocking)
            return Call(name, "upload", _size(source), blocking, source.is_pinned())
        except Exception as error:  # bad arguments, which the call itself will complain of
            reraise_signal_error(error)
            return None

    def _target(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        if name != "to":
            return str(args[0].device.type) if name == "copy_" else name
        where = kwargs.get("device", args[1] if len(args) > 1 else None)
        if where is None or isinstance(where, self._torch.dtype):
            return None
        if isinstance(where, self._torch.Tensor):
            return str(where.device.type)
        return self._backend.device_type if isinstance(where, int) else str(where).partition(":")[0]


def _size(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def compiler_in_use() -> bool:
    """Code that torch.compile has compiled is checked against torch's methods as they were, so they must stay."""
    return bool(getattr(sys.modules.get("torch._dynamo.utils"), "counters", None))
