"""Keeps the probe cheap on very short steps, where its wrappers would cost several percent.

Once such steps have settled into a pattern, the wrappers are taken out for a while at a time, and one light tap
counts the steps: on the loader, on the backward pass, or on the model. Any break in the pattern puts them back.
"""

from __future__ import annotations

from typing import Any, Callable

from .calls import compiler_in_use
from .hiding import step_aside
from .journal import Journal, clock
from .loaders import Feed, Loaders
from .patches import Patches
from .steps import LONG_STEP, Steps
from .stretches import Stretches

FIRST_STEP = 150
PATTERN = 3  # like steps in a row
SHORTEST = 40  # steps; changing the wrappers costs about as much as keeping them for twenty
SECONDS, SHARE = (0.5, 4.0), 0.2  # a span lasts this share of the run so far, within these bounds
OVERDUE = 2.0  # seconds without a step, after which the job has probably gone on to something that the tap cannot see


class Span:
    """What a tap has counted."""

    __slots__ = ("allowed", "feed", "last", "passed", "target", "waited")

    def __init__(self, allowed: int, target: int, feed: Feed | None) -> None:
        self.allowed, self.target, self.feed = allowed, target, feed
        self.passed, self.waited, self.last = 0, 0.0, clock()


class Coast:
    def __init__(
        self, torch: Any, journal: Journal, wrappers: Patches, steps: Steps, stretches: Stretches, loaders: Loaders
    ) -> None:
        self._torch, self._wrappers = torch, wrappers
        self._steps, self._stretches, self._loaders = steps, stretches, loaders
        self._taps = Patches(journal)
        self._span: Span | None = None
        self._deadline, self._unsettled = 0.0, 0
        self.end = journal.guarded("coasting", self._end)

    def next_try(self) -> int:
        """The step count at which `begin` may succeed."""
        steps = self._steps
        self._unsettled = self._unsettled + 1 if steps.alike < PATTERN else 0
        return max(FIRST_STEP, steps.count + (PATTERN if 0 < self._unsettled <= PATTERN else SHORTEST))

    def begin(self, until: int) -> bool:
        """Call as a step begins. `until` is the count of the next step that must be seen."""
        steps, feed = self._steps, self._loaders.last
        fed, backwards, calls = steps.pattern
        if steps.count < FIRST_STEP or steps.alike < PATTERN or not 0 < steps.seconds < LONG_STEP or steps.listeners:
            return False
        seconds = max(SECONDS[0], min(SECONDS[1], SHARE * self._stretches.age), self._stretches.due - steps.began)
        allowed = min(until - steps.count - 1, int(seconds / steps.seconds))
        if fed and feed and feed.workers:  # the end of its epoch must be timed
            allowed = min(allowed, (self._loaders.length_of(feed) or 1 << 62) - feed.given)
        countable = fed or backwards == 1 or (calls == 1 and not backwards)
        if fed != steps.was_fed or allowed < SHORTEST or not countable or steps.was_replayed or compiler_in_use():
            return False
        self._wrappers.suspend(("__call__", "backward", "grad", *["__next__"] * fed))
        if fed and feed:
            self._span = Span(allowed, id(feed.iterator()), feed)
            self._tap(self._torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", self._span)
        elif backwards:
            self._span = Span(allowed, 0, None)
            self._span.passed = -1  # the first is that of the step which begins now
            self._tap(self._torch.autograd, "backward", self._span)
        else:
            self._span = Span(allowed, steps.module, None)
            self._tap_model(self._span)
        self._taps.observe(self._torch.nn.Module, "train", before=self._mode_set)
        self._deadline, self._unsettled, steps.coasting = clock() + 2 * seconds, 0, True
        return True

    def _tap(self, owner: Any, name: str, span: Span) -> None:
        original = getattr(owner, name)  # torch.compile never puts it in a graph, so the tap need not hide
        limit = span.passed  # the backward pass that ends a span is one more step's

        def tap(*args: Any, **kwargs: Any) -> Any:
            call: Callable[..., Any] = original
            if span is self._span and (
                span.passed - limit >= span.allowed or (span.target and span.target != id(args[0]))
            ):
                span.passed -= limit
                self.end()
                call = getattr(owner, name)
            began = clock()
            try:
                result = call(*args, **kwargs)
            except BaseException as error:
                step_aside(error)
                if not (isinstance(error, StopIteration) and span.feed and not span.feed.workers):
                    self.end()
                raise
            span.last = now = clock()
            span.passed += 1
            span.waited += now - began
            return result

        self._taps.replace(owner, name, tap)

    def _tap_model(self, span: Span) -> None:
        module, traced = self._torch.nn.Module, self._wrappers.traced
        original, target = module.__call__, span.target

        def tap(*args: Any, **kwargs: Any) -> Any:
            call = original
            if id(args[0]) == target and not traced() and span is self._span:
                if span.passed < span.allowed:
                    span.passed, span.last = span.passed + 1, clock()
                else:
                    self.end()
                    self._steps.forced, call = True, module.__call__  # called from here, it would not seem repeated
            try:
                return call(*args, **kwargs)
            except BaseException as error:
                step_aside(error)
                raise

        self._taps.replace(module, "__call__", tap)

    def _mode_set(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if args[0].training != (args[1] if len(args) > 1 else kwargs.get("mode", True)):
            self.end()

    def epoch_begins(self, feed: Feed) -> None:
        span = self._span
        if span and span.feed and span.feed.number == feed.number and not feed.workers:
            span.target = id(feed.iterator())
            self._loaders.last = feed
        else:
            self.end()

    def mind(self, now: float) -> None:
        """Call from the sampler, at a moment when the job is outside its model."""
        span = self._span
        if span and now > self._deadline:
            span.allowed = 0
        if span and now > span.last + OVERDUE:
            self.end()

    def _end(self) -> None:
        span, self._span = self._span, None
        if span is None:
            return
        self._taps.undo()
        self._wrappers.resume()
        self._steps.skip(max(0, span.passed), span.last)
        if span.feed:
            self._loaders.skip(span.feed, span.passed, span.waited)
