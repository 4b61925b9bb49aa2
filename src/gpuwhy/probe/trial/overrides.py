"""Changes the arguments of chosen calls, and chosen variables, as `run --set` and the trials of `tune` ask."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import traceback
from typing import Any, Callable

from .. import names
from ..datasets import repeats_with_workers
from ..imports import Imports
from ..tracebacks import drop_wrapper_frame, hide_frames

_STARTED_IN = os.path.abspath("")


class Unsent(str):
    """Stands for the answer to an upload that was not made."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self


class Overrides:
    def __init__(self, folder: str, imports: Imports, careful: bool) -> None:
        """`careful` is for settings that nothing has checked against the job, as `tune` checks its own."""
        self._folder, self._imports, self._careful = folder, imports, careful
        self._applied: set[str] = set()

    def add(self, override: dict[str, Any]) -> None:
        """Its `how` names the method that applies it."""

        def attach(module: Any) -> None:
            # Another version, which the missing mark will show. Before torch 2.2 an unknown switch fails an assertion.
            with contextlib.suppress(AttributeError, AssertionError):
                getattr(self, "_" + override["how"])(module, override)

        self._imports.after(override["module"], attach)

    def pin_variables(self, variables: dict[str, str | None]) -> None:
        """Whatever the job assigns to these, they keep their values. None keeps one unset."""
        original = type(os.environ).__setitem__

        def __setitem__(environ: Any, name: Any, value: Any) -> None:
            value = variables.get(name, value)
            if value is not None or name not in variables:
                original(environ, name, value)

        for name, value in variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        if variables:
            type(os.environ).__setitem__ = hide_frames(__setitem__)  # type: ignore[method-assign]

    def _mark(self, override: dict[str, Any]) -> None:
        if override["setting"] not in self._applied:
            self._applied.add(override["setting"])
            with contextlib.suppress(OSError):
                open(os.path.join(self._folder, names.APPLIED_MARK + override["setting"]), "a").close()

    def _wrap(self, module: Any, override: dict[str, Any], instead: Callable[..., Any]) -> None:
        """`instead(original, args, kwargs)` takes the calls that come from the override's places."""
        *owners, name = override["target"].split(".")
        owner = functools.reduce(getattr, owners, module)
        original, places = getattr(owner, name), override["places"]
        from ..wrapping import wrap_as  # by now the job has imported what that needs

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                if places and not any(map(_is_running, places)):
                    return original(*args, **kwargs)
                return instead(original, list(args), kwargs)
            except BaseException as error:
                drop_wrapper_frame(error)
                raise

        setattr(owner, name, wrap_as(wrapper, owner, name))

    def _argument(self, module: Any, override: dict[str, Any]) -> None:
        def call(original: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
            arguments = _Arguments(original, args, kwargs)
            spared = override["setting"] == "threads" and _in_worker()  # which torch holds to one thread
            if self._careful and override["path"] in ("num_workers", "persistent_workers"):
                spared = self._declines(override, arguments)
            if not spared and arguments.set(override["path"], override["value"]):
                self._mark(override)
            return original(*args, **kwargs)

        self._wrap(module, override, hide_frames(call))

    def _declines(self, override: dict[str, Any], arguments: _Arguments) -> bool:
        """Whether the setting would break this loader, or change the data that it gives."""
        from . import safe_workers

        if override["path"] == "num_workers":
            reason = safe_workers.against_workers(arguments.get, override["value"])
        else:
            reason = None
            if override["value"] and not arguments.get("persistent_workers"):
                safe_workers.renew_workers_on_change(sys.modules["torch"].utils.data.DataLoader)
        if reason:
            mark = os.path.join(self._folder, names.DECLINED_MARK + override["setting"])
            with contextlib.suppress(OSError), open(mark, "w", encoding="utf-8") as file:
                file.write(reason)
        return bool(reason)

    def _skip(self, module: Any, override: dict[str, Any]) -> None:
        def call(original: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
            self._mark(override)
            return override["value"] and Unsent(override["value"])

        self._wrap(module, override, call)

    def _call(self, module: Any, override: dict[str, Any]) -> None:
        getattr(module, override["target"])(override["value"])
        self._mark(override)

    def _assign(self, module: Any, override: dict[str, Any]) -> None:
        """Once, as a line after the imports would."""
        *owners, name = override["target"].split(".")
        setattr(functools.reduce(getattr, owners, module), name, override["value"])
        self._mark(override)

    def _attribute(self, module: Any, override: dict[str, Any]) -> None:
        """Set it now, and again whenever the job sets it."""
        *owners, name = override["target"].split(".")
        owner = functools.reduce(getattr, owners, module)
        original: Any = type(owner).__setattr__

        def __setattr__(target: Any, attribute: str, value: Any) -> None:
            original(target, attribute, override["value"] if attribute == name else value)

        type(owner).__setattr__ = hide_frames(__setattr__)
        self._assign(module, override)

    def _autocast(self, torch: Any, override: dict[str, Any]) -> None:
        """A result that is one tensor comes back in float32, which the code after the model expects."""
        from ..backends import backend_for

        dtype, backend = getattr(torch, override["value"]), backend_for(torch)

        def call(original: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
            if (
                torch.is_autocast_enabled()
                or not backend.is_initialized()
                or not any(True for _ in args[0].parameters())
            ):
                return original(*args, **kwargs)
            self._mark(override)
            with torch.autocast(backend.device_type, dtype=dtype):
                result = original(*args, **kwargs)
            return result.float() if getattr(result, "dtype", None) is dtype else result

        self._wrap(torch, override, hide_frames(call))


class _Arguments:
    """Those of one call, by name or by position."""

    def __init__(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        while hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        code = getattr(function, "__code__", None)
        self._names = list(code.co_varnames[: code.co_argcount] if code else map(str, range(len(args))))[: len(args)]
        self._args, self._kwargs = args, kwargs

    def __getitem__(self, name: str) -> Any:
        return self._args[self._names.index(name)] if name in self._names else self._kwargs.get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._names:
            self._args[self._names.index(name)] = value
        else:
            self._kwargs[name] = value

    def set(self, path: str, value: Any) -> bool:
        """`holder.name` is an entry or an attribute of the argument `holder`. Return whether it could be set."""
        holder, _, name = path.rpartition(".")
        target = self[holder] if holder else self
        if target is self or isinstance(target, dict):
            return _set_option(target, name, value)
        if hasattr(target, name):
            setattr(target, name, value)
        return hasattr(target, name)

    def get(self, name: str) -> Any:
        return self[name]


def _set_option(options: Any, name: str, value: Any) -> bool:
    """A loader is never given options that torch would refuse, or that would change which data it gives."""
    if name in ("persistent_workers", "prefetch_factor") and not options.get("num_workers"):
        return False
    if name == "batch_size" and options.get("batch_sampler") is not None:
        return False
    if (
        name == "num_workers"
        and value > max(1, options.get(name) or 0)
        and repeats_with_workers(options.get("dataset"))
    ):
        return False
    options[name] = value
    if name == "num_workers" and not value:
        if options.get("persistent_workers"):
            options["persistent_workers"] = False
        if options.get("prefetch_factor"):
            options["prefetch_factor"] = None if int(sys.modules["torch"].__version__[0]) > 1 else 2
    return True


def _in_worker() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(str(frame.f_globals.get("__name__")).startswith("torch.utils.data._utils") for frame in frames)


def _is_running(place: list[list[Any]]) -> bool:
    """A place is a file with a first and a last line, and then those of its callers that matter."""
    frame: Any = sys._getframe(1)
    for file, first, last in place:
        while frame and not (first <= (frame.f_lineno or 0) <= last and _is_file(frame.f_code.co_filename, file)):
            frame = frame.f_back
        if frame is None:
            return False
    return True


@functools.lru_cache(maxsize=256)
def _is_file(running: str, wanted: str) -> bool:
    path, wanted = os.path.normcase(os.path.normpath(os.path.join(_STARTED_IN, running))), os.path.normcase(wanted)
    return path == wanted or path.endswith(os.sep + wanted)
