"""Records the calls of training frameworks that `watch.json` lists: where each was made, and a few plain values."""

from __future__ import annotations

import functools
import json
import math
import os
import sys
import weakref
from typing import Any, Callable

from . import names
from .imports import Imports
from .journal import Journal
from .patches import Patches
from .stacks import Stacks
from .tracebacks import reraise_signal_error

MOST_EVENTS = 200
MOST_OF_A_KIND = 8


class FrameworkCalls:
    def __init__(self, journal: Journal, patches: Patches, stacks: Stacks) -> None:
        self._journal, self._patches, self._stacks = journal, patches, stacks
        self._places: dict[str, list[int]] = {}
        self._objects: dict[tuple[str, int], tuple[weakref.ref[Any], list[str]]] = {}
        self._values: dict[tuple[str, int], dict[str, Any]] = {}
        self._optimizers: list[weakref.ref[Any]] = []
        self._trainer: tuple[Callable[[], Any], str] = (lambda: None), ""
        self._written = 0

    def watch(self, imports: Imports) -> None:
        with open(os.path.join(self._journal.folder, names.WATCH_FILE), encoding="utf-8") as file:
            for watch in json.load(file):
                imports.after(
                    watch["module"], self._journal.guarded(watch["name"], functools.partial(self._wrap, watch))
                )

    def _wrap(self, watch: dict[str, Any], module: Any) -> None:
        *owners, name = watch["call"].split(".")
        owner = functools.reduce(getattr, owners, module)
        self._patches.observe(owner, name, functools.partial(self._called, watch), lambda args, result: self.read())

    def _called(self, watch: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if watch["optimizer"]:
            self._optimizers = [*(other for other in self._optimizers if other() is not None), weakref.ref(args[0])]
            return
        if watch["trains_on"]:
            self._trainer = weakref.ref(args[0]), watch["trains_on"]
            return
        places, stack = self._places.setdefault(watch["name"], []), self._stacks.here()
        if stack not in places and len(places) < MOST_OF_A_KIND:
            places.append(stack)
        if stack not in places:
            return
        key = (watch["name"], stack)
        if watch["read"]:
            self._objects[key] = weakref.ref(args[0]), watch["read"]
        package = sys.modules.get(watch["module"].partition(".")[0])
        values = {name: _plain(kwargs[name]) for name in watch["keep"] if name in kwargs}
        self._write(key, {"version": _plain(getattr(package, "__version__", None)), **values})

    def optimizers(self) -> list[Any]:
        alive = {id(optimizer): optimizer for optimizer in (reference() for reference in self._optimizers)}
        return [optimizer for optimizer in alive.values() if optimizer is not None]

    def expects_training(self) -> bool:
        """A trainer is also made only to predict, by a script whose call of `train` was taken out."""
        trainer, data = self._trainer
        return bool(self.optimizers()) or (_follow(trainer(), data) is not None and _script_names("train"))

    def read(self) -> None:
        """Some values, such as the number of steps to come, are set only once training has begun."""
        for key, (reference, paths) in list(self._objects.items()):
            target = reference()
            if target is not None:
                self._write(key, {path: _plain(_follow(target, path)) for path in paths})

    def _write(self, key: tuple[str, int], values: dict[str, Any]) -> None:
        merged = {**self._values.get(key, {}), **{name: value for name, value in values.items() if value is not None}}
        if merged != self._values.get(key) and self._written < MOST_EVENTS:
            self._values[key] = merged
            self._written += 1
            self._journal.add("note", name=key[0], stack=key[1], values=merged)


def _script_names(name: str) -> bool:
    frame: Any = sys._getframe()
    while frame and not (frame.f_globals.get("__name__") == "__main__" and name in frame.f_code.co_names):
        frame = frame.f_back
    return frame is not None


def _follow(value: Any, path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), value)
    except Exception as error:  # another version of the framework, or too early
        reraise_signal_error(error)
        return None


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, (bool, int)) or (type(value) is float and math.isfinite(value)):
        return value
    return str(value)[:300] if isinstance(value, str) or type(value).__name__ == "device" else None
