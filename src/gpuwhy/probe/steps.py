"""Finds the steps of a job. A step is one batch through the model, whatever loop or framework drives it.

A step begins with the first model call after a loader gave a batch, or when a call comes round again: the same
module, from the same place. Calls that are repeated on the way to one backward pass belong together. The replay of
a CUDA graph counts as the calls that it captured.
"""

from __future__ import annotations

import sys
from threading import get_ident
from types import FrameType
from typing import Any, Callable

from . import private, system
from .gpu import Gpu
from .hiding import step_aside
from .inputs import Inputs
from .journal import Journal, clock
from .models import Model, Models
from .patches import Patches
from .stacks import Stacks
from .stretches import Stretches

MOST_CALLS = 4096
MANY_THREADS = 10  # changes of the thread that steps, after which steps can no longer be told apart
LONG_STEP = 0.003  # below this, an event after each call would cost more than it tells

FORWARD, BACKWARD, LOADING, OUTSIDE = "forward", "backward", "loading", ""


def _nothing(*_: object) -> None:
    pass


class Captured:
    """What went into a CUDA graph."""

    model = 0
    trains = False
    input: tuple[int, Any, Any] | None = None


class Steps:
    def __init__(
        self, torch: Any, journal: Journal, stacks: Stacks, models: Models, stretches: Stretches, gpu: Gpu
    ) -> None:
        self._torch, self._journal, self._models, self._stretches, self._gpu = torch, journal, models, stretches, gpu
        self._stacks, self._inputs = stacks, Inputs(torch, journal, models)
        tracing = "_C._get_tracing_state"
        journal.guarded("steps", private.call)(torch, tracing)  # says so if it is lacking
        self._jit_tracing = private.question(torch, tracing)
        self._compiling = private.question(torch, "compiler.is_compiling")
        self._autocasting = private.question(torch, "is_autocast_enabled")
        self.off = False
        self.on_step: Callable[[float], None] = _nothing  # called when `count` reaches `call_at`, or a stretch is due
        self.on_error: Callable[[BaseException], None] = _nothing
        self.reset()

    def reset(self) -> None:
        self.phase = OUTSIDE  # while it is anything else, calls pass straight through
        self.listeners: dict[str, Callable[[str], None]] = {}  # called at each change of phase; they must not raise
        self.model = 0
        self.input: tuple[int, Any, Any] | None = None  # this step's batch size, and its first tensor's shape and type
        self.graph_in_eval: int | None = None  # where this step ran a model in eval mode with gradients on
        self._eval_graphs: dict[tuple[int, int, int], int] = {}
        self._graph_steps = self._handovers = 0
        self.thread: int | None = None
        self.cpu_clock: Callable[[], float] = float
        self.count = self.trained_count = self.call_at = 0
        self.seconds = 0.0  # of the last step
        self.last_event: Any = None
        self.fed: int | None = None  # the size (0: unknown) of the batch fetched since this step began
        self.trained = self.was_trained = self.was_fed = False
        self.began = 0.0
        self._calls: set[tuple[int, int, int]] = set()
        self._unproven = 0
        self._forwarded = False
        self.module = 0  # the id of the one that was called last
        self.pattern = (False, 0, 0)  # of the last step: whether a loader fed it, its backward passes, its model calls
        self.alike = 0  # steps in a row with that pattern
        self.coasting = self.forced = self._was_forced = False
        self._backwards = self._forwards = 0
        self._loss_device: Any = None
        self._loss_model = 0
        self.captured: Captured | None = None  # while torch captures a graph
        self.replayed = self.was_replayed = self._has_replayed = False
        self.autocast = False  # whether it was seen to be on inside a model
        self.peeking = False  # for the rest of this step

    def watch(self, patches: Patches) -> None:
        torch, traced = self._torch, patches.traced
        call, backward = torch.nn.Module.__call__, torch.autograd.backward

        def __call__(*args: Any, **kwargs: Any) -> Any:
            if traced():
                return call(*args, **kwargs)
            outermost = not self.phase and self._enter_model(args, kwargs)
            if self.peeking:
                self._peek()
            try:
                return call(*args, **kwargs)
            except BaseException as error:
                step_aside(error)
                if outermost:
                    self.on_error(error)
                raise
            finally:
                if outermost:
                    self.leave()

        def run_backward(*args: Any, **kwargs: Any) -> Any:
            if traced():
                return backward(*args, **kwargs)
            outermost = self._enter_backward(args)
            try:
                return backward(*args, **kwargs)
            except BaseException as error:
                step_aside(error)
                self.on_error(error)
                raise
            finally:
                if outermost:
                    self.leave()

        patches.observe(torch.autograd, "grad", before=self._graph_used)
        patches.replace(torch.nn.Module, "__call__", __call__)
        patches.replace(torch.autograd, "backward", run_backward)

    def _peek(self) -> None:
        """Mixed precision may begin only inside the model's forward."""
        self.autocast = self.autocast or bool(self.phase and self._autocasting())

    def enter(self, phase: str) -> None:
        if self.listeners:
            self._tell(phase)
        self.phase = phase

    def _tell(self, phase: str) -> None:
        for listener in list(self.listeners.values()):
            listener(phase)

    def leave(self) -> None:
        launched = self.phase != LOADING
        self.phase, self.model = OUTSIDE, 0
        if self.listeners:
            self._tell(OUTSIDE)
        if self.seconds > LONG_STEP and launched and self._gpu.usable:
            try:
                self.last_event = self._gpu.mark()
            except Exception as error:
                self._gpu.fail(error)

    def _enter_model(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        try:
            module = args[0]
            fields = module.__dict__
            if not (fields.get("_modules") or fields.get("_parameters") or "_c" in fields):
                return False  # a loss or a transform
            if self._unreal():
                if self.captured and not self.captured.model:
                    self.captured.model = self._models.number_of(module)
                    self.captured.input = self.input_of(args, kwargs)
                return False
            model = self._models.find(module, args, kwargs)
            if not model.number:
                return False
            caller = sys._getframe(2)
            call = (id(module), id(caller.f_code), caller.f_lasti)
            self.module = call[0]
            if module.training != model.training:
                self.alike = 0
            if self._is_new_step(call, model, module.training):
                self._begin(args, kwargs)
            model.training = module.training
            if model.training:
                model.has_trained = True
            elif model.trainable and self._torch.is_grad_enabled():
                self._note_graph(call, model)
            self._forwarded = True
            self._forwards += 1
            self._note(call, model.number)
            self.enter(FORWARD)
        except Exception as error:
            self._give_up(error)
            return False
        return True

    def _enter_backward(self, args: tuple[Any, ...]) -> bool:
        try:
            if self._unreal():
                if self.captured:
                    self.captured.trains = True
                return False
            outermost = not self.phase
            # With plain tensors, or a model inside a compiled function, this is all that can be seen of a step.
            if outermost and (not self._forwarded or (self.trained and self.fed is not None)):
                caller = sys._getframe(3)
                call = (0, id(caller.f_code), caller.f_lasti)
                number = self._model_of_loss(self._models.first_tensor(args))
                if self.fed is not None or call in self._calls or not self.count:
                    self._begin((), {})
                self._note(call, number)
            self._trains()
            if outermost:
                self._backwards += 1
                self.enter(BACKWARD)
        except Exception as error:
            self._give_up(error)
            return False
        return outermost

    def _trains(self) -> None:
        if not self.trained:
            self.trained, self.graph_in_eval = True, None
            self.trained_count += 1
            if self.trained_count == 1:
                self.count -= self._unproven
                self._stretches.restart()

    def enter_replay(self, graph: int, captured: Captured | None, caller: FrameType) -> bool:
        """Return whether `leave` must follow."""
        try:
            if self._unreal():
                return False
            outermost, call = not self.phase, (graph, id(caller.f_code), caller.f_lasti)
            if not self._has_replayed:  # the steps before it were its warm-up
                self._has_replayed = True
                self._stretches.restart()
                self._journal.add("replay", stack=self._stacks.here())
            if outermost:
                self._replay_outside_model(call, captured or Captured())
            self.replayed = True
        except Exception as error:
            self._give_up(error)
            return False
        return outermost

    def _replay_outside_model(self, call: tuple[int, int, int], captured: Captured) -> None:
        if self._gpu.device is None:  # the model was never called but in a capture, or in compiled code
            self._gpu.use([self._torch.cuda.current_device()])
        whole_step = bool(captured.model) and self.trained and not self.replayed
        if self.fed is not None or not self.count or call in self._calls or whole_step:
            self._unproven = 0
            self._begin((), {})
            self.input = captured.input or self.input
        self._forwarded = True
        self._forwards += 1
        self._note(call, captured.model)
        if captured.trains:
            self._trains()
        self.enter(FORWARD)

    def _note_graph(self, call: tuple[int, int, int], model: Model) -> None:
        """A model that has only ever been in eval mode may be training with its norm layers frozen."""
        if model.has_trained or not self.trained_count:
            if call not in self._eval_graphs and len(self._eval_graphs) < MOST_CALLS:
                self._eval_graphs[call] = self._stacks.here()
            self.graph_in_eval = self._eval_graphs.get(call)

    def _graph_used(self, args: object, kwargs: object) -> None:
        self.graph_in_eval = None

    def _unreal(self) -> bool:
        return bool(self.off or self._compiling() or self._jit_tracing() or self._gpu.is_captured())

    def _is_new_step(self, call: tuple[int, int, int], model: Model, training: bool) -> bool:
        if self.fed is not None or not self.count or self.forced:
            self._unproven = 0
            return True
        if call not in self._calls and not self._was_forced:
            return training != model.training and (self.trained or not self.was_fed)
        if self.trained:
            return True
        builds_graph = training and self._torch.is_grad_enabled()
        if self.was_trained:
            return not (builds_graph or self.was_fed)
        # Until the first backward pass, a loop over time steps looks just like inference.
        self._unproven = self._unproven + 1 if builds_graph else 0
        return True

    def _note(self, call: tuple[int, int, int], number: int) -> None:
        if len(self._calls) < MOST_CALLS:
            self._calls.add(call)
        calls = self._stretches.current.models
        calls[number] = calls.get(number, 0) + 1
        self.model = number

    def _model_of_loss(self, loss: Any) -> int:
        if loss is not None and loss.device != self._loss_device:
            self._loss_device, self._loss_model = loss.device, self._models.register(None, [], loss)
        return self._loss_model

    def _begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        now = clock()
        stretches = self._stretches
        if self.count:
            stretch, seconds = stretches.current, now - self.began
            stretch.steps += 1
            stretch.replayed += self.replayed
            stretch.samples += self.input[0] if self.input else 0
            if self.trained:
                stretch.trained += 1
                stretch.trained_seconds += seconds
            if seconds > stretch.longest:
                stretch.longest = seconds
            self.seconds = seconds
            if self.graph_in_eval and not self.trained:
                self._graph_steps += 1
                if self._graph_steps == 2:
                    self._journal.add("graph", stack=self.graph_in_eval)
        if self.thread != get_ident():
            self.thread, self.cpu_clock = get_ident(), system.thread_clock()
            self._handovers += 1
            if self._handovers == MANY_THREADS:
                self._journal.add("threads")
        pattern = (self.was_fed, self._backwards, self._forwards)
        self.pattern, self.alike = pattern, self.alike + 1 if pattern == self.pattern else 1
        self._backwards = self._forwards = 0
        self._was_forced, self.forced = self.forced, False
        self.began = now
        self.was_trained, self.was_fed = self.trained, self.fed is not None
        self.was_replayed, self.replayed = self.replayed, False
        self.trained = self._forwarded = self.peeking = False
        self.graph_in_eval = None
        self._calls.clear()
        if now >= stretches.due or self.count >= self.call_at:
            self.on_step(now)
        self.count += 1
        self.input = self.input_of(args, kwargs)
        self.fed = None

    def skip(self, count: int, last: float) -> None:
        """Account for steps like the last that began unseen. The last of them, from about `last`, is still running."""
        stretch = self._stretches.current
        whole = max(0.0, last - self.began) if count else 0.0
        self.coasting, self.count, self.began = False, self.count + count, self.began + whole
        self.trained_count += (count + (not self.trained)) * self.was_trained
        self.trained, self.alike, self.call_at = self.was_trained, 0, 0
        stretch.steps += count
        stretch.samples += count * (self.input[0] if self.input else 0)
        stretch.trained += count * self.was_trained
        stretch.trained_seconds += whole * self.was_trained
        for number in stretch.models:
            stretch.models[number] += count

    def input_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[int, Any, Any]:
        return self._inputs.of(args, kwargs, self.fed or 0)

    def _give_up(self, error: Exception) -> None:
        self.off = True
        self._journal.fault("steps", error)
