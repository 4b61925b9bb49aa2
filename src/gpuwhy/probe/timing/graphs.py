"""Follows torch's CUDA graphs: what each one captured, and when it is replayed."""

from __future__ import annotations

import sys
from typing import Any, Callable

from ..gpu import Gpu
from ..patches import Patches
from ..tracebacks import drop_wrapper_frame
from .steps import Captured, Steps

MOST_GRAPHS = 4096


class Graphs:
    def __init__(self, steps: Steps, gpu: Gpu, on_replay: Callable[[], None]) -> None:
        self._steps, self._gpu, self._on_replay = steps, gpu, on_replay
        self._captured: dict[int, Captured] = {}  # by the graph's id, which only a later capture can make stale

    def watch(self, patches: Patches) -> None:
        for kind in self._gpu.backend.graph_classes():
            patches.observe(kind, "capture_begin", before=self._begin, failed=self._end)
            patches.observe(kind, "capture_end", after=self._end, failed=self._end)
            self._watch_replay(patches, kind)

    def _begin(self, args: tuple[Any, ...], kwargs: object) -> None:
        self._gpu.set_capturing(True)
        if len(self._captured) >= MOST_GRAPHS:
            del self._captured[next(iter(self._captured))]
        self._steps.captured = self._captured[id(args[0])] = Captured()

    def _end(self, *_: object) -> None:
        self._steps.captured = None
        self._gpu.set_capturing(False)

    def _watch_replay(self, patches: Patches, kind: Any) -> None:
        original, compiling, steps, captured = kind.replay, patches.compiling, self._steps, self._captured

        def replay(*args: Any, **kwargs: Any) -> Any:
            if compiling():
                return original(*args, **kwargs)
            if steps.counter:
                self._on_replay()
            graph = id(args[0]) if args else 0
            outermost = steps.enter_replay(graph, captured.get(graph), sys._getframe(1))
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                drop_wrapper_frame(error)
                raise
            finally:
                if outermost:
                    steps.leave()

        patches.replace(kind, "replay", replay)
