"""Records what fills GPU memory, how that grows with the batch and with time, and a snapshot when it runs out."""

from __future__ import annotations

import contextlib
import gc
import linecache
import os
import sys
import time
import weakref
from threading import get_ident
from types import FrameType
from typing import Any, Iterable

from .. import names, source
from ..backends import on_gpu
from ..frames import frame_of
from ..framework_calls import FrameworkCalls
from ..gpu import Gpu
from ..journal import Journal
from ..names import QUOTED
from ..patches import Patches
from ..stacks import Stacks
from ..timing.models import Models, local_bytes
from ..timing.phases import FORWARD
from ..timing.steps import Steps
from . import history
from .history import History
from .referrers import Referrers

TRACED_STEPS = (1, 9, 33)  # counted from the first step, and again from the first that trains
LEAK_STEP = 32 << 10  # bytes a step, from which growth is followed up
LEAK_RISES, LEAK_STEPS, MOST_LEAK_TRACES = 3, 3, 4
MOST_FAILURES = 20


class Memory:
    def __init__(
        self,
        torch: Any,
        journal: Journal,
        stacks: Stacks,
        steps: Steps,
        gpu: Gpu,
        models: Models,
        framework_calls: FrameworkCalls,
    ) -> None:
        self._torch, self._journal, self._stacks = torch, journal, stacks
        self._steps, self._gpu, self._models, self._framework_calls = steps, gpu, models, framework_calls
        self._history = History(gpu.backend, journal)
        self.due = TRACED_STEPS[0]  # the step count at which `between_steps` must be called
        self._plan = list(TRACED_STEPS)
        self._trains = False
        self._traced: dict[str, Any] | None = None  # the step that is being traced
        self._passes: list[tuple[int, str]] = []
        self._leak_trace: tuple[Referrers, list[dict[str, int]]] | None = None
        self._last, self._rises, self._leak_traces, self._failures = (0, 0), 0, 0, 0
        self._done = False

    def watch(self, patches: Patches) -> None:
        self._gpu.backend.watch_history(patches, self._release_history)

    def _release_history(self, args: object, kwargs: object) -> None:
        """The job wants the allocator's history for itself."""
        self._history.abandon()
        self._history.disabled = True

    def attach(self) -> None:
        """Call once the backend has started. An observer cannot be taken back, so it must not keep the probe alive."""
        reference = weakref.ref(self)

        def observer(*figures: int) -> None:
            alive = reference()
            if alive:
                alive._journal.guarded("memory", alive._out_of_memory)(*figures)

        self._gpu.backend.watch_out_of_memory(observer)

    def between_steps(self) -> list[int] | None:
        """Call between steps. Return the step count and the allocated, reserved and peak bytes."""
        count, collecting = self._steps.count, gc.isenabled()
        gc.disable()  # a trace's many small objects would set off a collection of all that the job has
        try:
            if not self._gpu.usable or self._done:
                self.due = 2 * count + 1
                return None
            figures = self._gpu.backend.memory_stats(self._gpu.device)
            if self._steps.trained_count and not self._trains:
                self._trains, self._plan = True, [count - 1 + step for step in TRACED_STEPS]
            self._advance(figures)
            self.due = 0 if self._traced or self._leak_trace else min([*self._plan, sys.maxsize])
            return [count, figures["allocated"], figures["reserved"], figures["peak"]]
        except Exception as error:
            self._journal.fault("memory", error)
            self._done = True
            self._steps.listeners.pop("memory", None)
            self._journal.guarded("memory", self._history.abandon)()
            return None
        finally:
            if collecting:
                gc.enable()

    def _advance(self, figures: dict[str, int]) -> None:
        count = self._steps.count
        (then, allocated), self._last = self._last, (count, figures["allocated"])
        self._rises = self._rises + 1 if figures["allocated"] - allocated >= LEAK_STEP * (count - then) else 0
        if self._traced:
            self._end_trace()
        elif not self._leak_trace:
            self._history.abandon()
        if self._leak_trace:
            self._leak_trace[1].append(figures)
            if len(self._leak_trace[1]) > LEAK_STEPS:
                self._end_leak_trace(sys._getframe())
        elif (
            self._rises >= LEAK_RISES << self._leak_traces
            and count > LEAK_RISES
            and self._leak_traces < MOST_LEAK_TRACES
        ):
            self._leak_traces += 1
            self._leak_trace = Referrers(self._torch, sys._getframe()), [figures]
            self._record_history(with_lines=True)
        elif self._plan and count >= self._plan[0]:
            self._plan = [step for step in self._plan if step > count]
            self._traced, self._passes = figures, []
            self._steps.listeners["memory"] = self._journal.guarded("memory", self._phase_begins)
            self._record_history(with_lines=False)

    def _record_history(self, with_lines: bool) -> None:
        if self._gpu.device is not None:
            self._history.start(self._gpu.device, with_lines)

    def _phase_begins(self, phase: str) -> None:
        traced = self._traced  # another thread may end the trace meanwhile
        if traced and len(self._passes) < 1000:
            plain = phase == FORWARD and not self._torch.is_autocast_enabled()  # it makes no copies of the weights
            figures = self._gpu.backend.memory_stats(self._gpu.device)
            self._passes.append((figures["made"] - traced["made"], "plain" if plain else phase))
            traced.setdefault("input", self._steps.input)
            traced["fullest"] = max(traced.get("fullest", 0), figures["allocated"])
            traced["gradients"] = max(traced.get("gradients", 0), self._gradients() if not phase else 0)

    def _end_trace(self) -> None:
        traced, self._traced = self._traced or {}, None
        self._steps.listeners.pop("memory", None)
        entries = self._history.stop()
        weights = self._models.weights(self._gpu.device)
        points, largest = (
            history.footprint(entries, traced["allocated"], weights, self._passes) if entries else (None, 0)
        )
        self._journal.add(
            "footprint",
            **{**self._state(self._gpu.device), "gradients": traced.get("gradients", 0)},
            step=self._steps.count,
            trained=self._steps.was_trained,
            input=traced.get("input"),
            held=traced["allocated"],
            fullest=traced.get("fullest", 0),
            points=points,
            largest=largest,
        )

    def _end_leak_trace(self, frame: FrameType | None) -> None:
        if not self._leak_trace:
            return
        (referrers, figures), self._leak_trace = self._leak_trace, None
        entries = self._history.stop()
        first = figures[1]["made"] - figures[0]["made"] if len(figures) > 2 else 0
        makers = history.survivors(entries, first) if entries and first else None
        for maker in makers or ():
            maker["code"] = linecache.getline(maker["file"], maker["line"]).strip()[:QUOTED]
        self._journal.add("leak", makers=makers, keeper=frame and referrers.find(frame))
        with contextlib.suppress(OSError):
            open(os.path.join(self._journal.folder, names.LEAK_MARK), "w").close()

    def _gradients(self) -> int:
        return _bytes(weight.grad for weight in self._models.weights(self._gpu.device))

    def _state(self, device: int | None) -> dict[str, Any]:
        weights = self._models.weights(device)
        optimizers = self._framework_calls.optimizers()
        states = [state for optimizer in optimizers for state in list(vars(optimizer).get("state", {}).values())]
        values = [value for state in states if isinstance(state, dict) for value in state.values()]
        return {
            **self._gpu.backend.memory_stats(device),
            **self._gpu.backend.memory_limits(device),
            "parameters": _bytes(weights),
            "trainable": _bytes(weight for weight in weights if weight.requires_grad),
            "gradients": _bytes(weight.grad for weight in weights),
            "optimizer": _bytes(value for value in values if isinstance(value, self._torch.Tensor) and on_gpu(value)),
            "optimizers": [_optimizer_name(optimizer) for optimizer in optimizers][-4:],
        }

    def _out_of_memory(self, device: int, requested: int, limit: int, free: int) -> None:
        """torch calls this before it raises, on the thread that asked, which in the backward pass is not the job's."""
        steps = self._steps
        if self._done or self._failures >= MOST_FAILURES or self._gpu.capturing:
            return
        self._failures += 1
        self._journal.dormant = False
        phase = steps.phases.get(get_ident(), steps.phase)
        # Not this frame itself: that would be a cycle, which keeps the failed call's tensors until the next collection.
        frame = sys._getframe(1) if phase != "backward" or get_ident() == steps.thread else frame_of(steps.thread)
        self._end_leak_trace(frame)
        self._traced = None
        self._history.abandon()
        self._gpu.record_properties(device)
        given = self._input_of_call(frame)
        given = steps.input if not given or (steps.input and given[1] == steps.input[1]) else given
        self._journal.add(
            "oom",
            **{**self._state(device), "free": free},
            time=time.time(),
            device=device,
            requested=requested,
            last=self._failures == MOST_FAILURES,
            stack=self._stacks.number(self._stacks.key(frame)),
            steps=steps.count,
            phase=phase,
            learning=(steps.trained and phase != FORWARD)
            or (self._torch.is_grad_enabled() and not steps.graph_in_eval),
            fed=steps.was_fed and given == steps.input,
            input=given,
            held=self._last[1] if steps.count else None,
            graph_in_eval=steps.graph_in_eval,
            **self._models.describe_running(self._running_modules(frame)),
        )
        self._journal.flush()

    def _input_of_call(self, frame: FrameType | None) -> tuple[int, Any, Any] | None:
        """The call that failed may be no part of the loop, such as one on a whole test set after it."""
        outermost = None
        while frame:
            outermost, frame = frame if frame.f_code.co_name == "_call_impl" else outermost, frame.f_back
        known = source.variables(outermost) if outermost and self._steps.trained else {}
        return self._steps.input_of((None, *known["args"]), known["kwargs"]) if known.get("args") else None

    def _running_modules(self, frame: FrameType | None) -> list[Any]:
        """Innermost first. A model that is still being loaded is only a local variable of its loader."""
        found = []
        while frame:
            known = source.variables(frame) if {"self", "model"} & set(frame.f_code.co_varnames) else {}
            found += [known[name] for name in ("self", "model") if isinstance(known.get(name), self._torch.nn.Module)]
            frame = frame.f_back
        return found

    def finish(self) -> None:
        """The peak is recorded after a fault too, since an earlier one would be taken for the whole run's."""
        failed, self._done = self._done, True
        if self._gpu.usable and not failed:
            self._end_leak_trace(None)
            self._history.abandon()
        if self._gpu.usable:
            self._journal.add("memory", **self._state(self._gpu.device))


def _bytes(tensors: Iterable[Any]) -> int:
    return sum(local_bytes(tensor) for tensor in tensors if tensor is not None)


def _optimizer_name(optimizer: Any) -> str:
    momentum = vars(optimizer).get("defaults", {}).get("momentum")
    return type(optimizer).__name__ + (" with momentum" if momentum else "")
