"""The probe in one process that uses torch: puts its parts together, and follows the process to its end."""

from __future__ import annotations

import atexit
import multiprocessing
import os
import sys
import time
import weakref
from typing import Any, Callable

from . import environment, private, system
from .environment import Environment
from .errors import Errors
from .framework_calls import FrameworkCalls
from .imports import Imports
from .instruments import Instruments
from .journal import Journal
from .patches import Patches, keep_from_compiler
from .stacks import Stacks
from .timing.steps import Steps


class Session:
    """From the moment when the job asks for torch, whose import may fail."""

    def __init__(self, folder: str, imports: Imports, variables: Environment) -> None:
        self.journal = journal = Journal(folder)
        self.imports, self._variables = imports, variables
        self.patches, self.stacks = Patches(journal), Stacks(journal.add)
        self.errors, self.notes = Errors(journal, self.stacks), FrameworkCalls(journal, self.patches, self.stacks)
        self._watch: Instruments | None = None
        self._finished = False
        self.on_watch: Callable[[Any, Session, Steps], None] = lambda torch, session, steps: None

    def start(self) -> None:
        process = multiprocessing.current_process()
        self.journal.dormant = bool(multiprocessing.parent_process() or getattr(process, "_inheriting", False))
        self.journal.add(
            "start",
            **_identity(),
            python=sys.executable,
            base_python=getattr(sys, "_base_executable", None),
            python_version=sys.version_info[:3],
            prefix=sys.prefix,
            system=sys.platform,
            notebook="ipykernel" in sys.modules,
            helper=self.journal.dormant,
            cpus=system.allowed_cpus(),
            quota=system.cpu_quota(),
            variables=environment.snapshot(),
        )
        self._variables.listen(self.journal.guarded("environment", self._variable_set))
        atexit.register(self.finish)
        if hasattr(os, "register_at_fork"):
            hooks = {"before": "_forking", "after_in_parent": "_has_forked", "after_in_child": "_forked"}
            os.register_at_fork(**{moment: _while_alive(self, method) for moment, method in hooks.items()})
        self.imports.after("torch", self.journal.guarded("attaching", self._attach))

    def _variable_set(self, name: str, value: str, trail: Any) -> None:
        self.journal.add("variable", name=name, value=value, stack=self.stacks.of_trail(trail))

    def _attach(self, torch: Any) -> None:
        if not hasattr(torch, "nn"):
            return  # a file of the user's that is named torch
        self.patches.compiling = private.optional(
            torch, "compiler.is_dynamo_compiling", "compiler.is_compiling", "_utils.is_compiling"
        )
        self.errors.torch = torch
        self._watch = Instruments(torch, self.journal, self.patches, self.stacks, self.errors, self.notes, self.finish)
        self._watch.start()
        self.journal.guarded("trial", self.on_watch)(torch, self, self._watch.steps)
        self.imports.after("torch._dynamo.eval_frame", self.journal.guarded("torch.compile", keep_from_compiler))
        self.journal.guarded("frameworks", self.notes.watch)(self.imports)

    def _forking(self) -> None:
        if self._watch and not self._finished:
            self._watch.stepless.stop()
            self._watch.sampler.pause()
            self._watch.steps.call_at = 0  # the next step starts it again, if no loader has

    def _has_forked(self) -> None:
        if self._watch:
            self._watch.stepless.start_after_fork()

    def _forked(self) -> None:
        if self._watch:
            self._watch.forked()
        self.journal.fork(**_identity())

    def finish(self) -> None:
        if self._finished:
            return
        self._finished = True
        if self._watch:
            self.journal.guarded("finishing", self._watch.finish)()
        steps = self._watch.steps.count if self._watch else 0
        if not self.journal.dormant:
            self.journal.guarded("errors", self.errors.uncaught)(steps)
            self.journal.guarded("frameworks", self.notes.read)()
            trained, stopped = (self._watch.steps.trained_count, self._watch.stopped) if self._watch else (0, False)
            self.journal.add("end", time=time.time(), steps=steps, trained=trained, stopped=stopped)
        self.journal.close()

    def close(self, error: BaseException | None) -> None:
        """End before the process does."""
        self.errors.ending = lambda: error
        try:
            self.finish()
        finally:
            self.errors.ending = object  # the error holds the job's tensors
            self.patches.undo()
            atexit.unregister(self.finish)
            if self._watch and self._watch.finalizer:
                self._watch.finalizer.cancel()


def _while_alive(session: Session, method: str) -> Any:
    """A hook for a fork cannot be taken back, so it must not keep the session."""
    reference = weakref.ref(session)

    def hook() -> None:
        alive = reference()
        if alive:
            alive.journal.guarded("fork", getattr(alive, method))()

    return hook


def _identity() -> dict[str, Any]:
    return {"pid": os.getpid(), "parent": os.getppid(), "time": time.time()}
