"""A value of the job's, with what it would be if the user changed one of the things that it was computed from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, Sequence

from .objects import ABSENT, UNKNOWN, is_plain, is_same, simplified


@dataclass(frozen=True)
class Entry:
    """Something that the user can set. `facts.origins.Origin` explains the fields."""

    kind: str
    name: str
    value: Any = field(compare=False)
    file: str | None = None
    line: int | None = None
    column: int | None = None
    details: dict[str, Any] = field(default_factory=dict, compare=False)
    # What the job gets when the user gives a value: UNKNOWN for one that cannot be given.
    gives: Callable[[Any], Any] = field(default=lambda value: value, compare=False)


class Term:
    """`options` are the terms that it may be, where the source does not say which."""

    def __init__(
        self,
        now: Any,
        reads: frozenset[Entry] = frozenset(),
        changed: Callable[[Entry, Any], Any] = lambda entry, value: UNKNOWN,
        options: Sequence[Term] = (),
    ) -> None:
        self.now, self.reads, self._changed, self.options = now, reads, changed, options
        self._last: tuple[Any, Any, Any] = (None, None, None)

    def given(self, entry: Entry, value: Any) -> Any:
        """What it would be if the user gave this value for that entry."""
        if entry not in self.reads:
            return self.now
        if self._last[0] is not entry or self._last[1] is not value:
            self._last = (entry, value, self._changed(entry, value))
        return self._last[2]

    def checked(self, actual: Any) -> Term:
        """Held against the value that the job really has. A term that gives another is wrong, and is dropped."""
        if actual is UNKNOWN:
            return self
        possible = [one for one in self.options or [self] if one.now is UNKNOWN or is_same(one.now, actual)]
        found = either(*possible) if possible else NOTHING
        return found if is_same(found.now, actual) else Term(actual)


NOTHING, MISSING = Term(UNKNOWN), Term(ABSENT)


def of_entry(entry: Entry | None) -> Term:
    return Term(entry.value, frozenset([entry]), lambda _, value: entry.gives(value)) if entry else NOTHING


def combined(function: Callable[..., Any], *terms: Term) -> Term:
    return Term(
        function(*(term.now for term in terms)),
        frozenset().union(*(term.reads for term in terms)),
        lambda entry, value: function(*(term.given(entry, value) for term in terms)),
    )


def computed(function: Callable[..., Any], *terms: Term) -> Term:
    """The function sees only plain values, and tuples of them."""

    def guarded(*values: Any) -> Any:
        if not all(is_plain(one) for value in values for one in (value if type(value) is tuple else [value])):
            return UNKNOWN
        try:
            return simplified(function(*values))
        except (ArithmeticError, TypeError, ValueError, LookupError, AttributeError):
            return UNKNOWN

    return combined(guarded, *terms)


def truth(value: Any) -> bool | None:
    return bool(value) if is_plain(value) or type(value) in (tuple, list, dict) else None


def either(*terms: Term) -> Term:
    options = [option for term in terms for option in term.options or [term]]
    if len(options) == 1:
        return options[0]
    found = combined(_agreed, *options)
    found.options = options
    return found


def _agreed(first: Any, *others: Any) -> Any:
    return first if all(is_same(first, other) for other in others) else UNKNOWN


def chosen(condition: Term, then: Callable[[], Term], otherwise: Callable[[], Term]) -> Term:
    """A branch that the user cannot bring about is not followed."""
    holds = truth(condition.now)
    if holds is None:
        return either(then(), otherwise())
    if not condition.reads:
        return then() if holds else otherwise()
    yes, no = then(), otherwise()
    taken = (yes if holds else no).options or [yes if holds else no]
    return either(*(combined(_picked, condition, *((one, no) if holds else (yes, one))) for one in taken))


def _picked(condition: Any, yes: Any, no: Any) -> Any:
    holds = truth(condition)
    return _agreed(yes, no) if holds is None else yes if holds else no


def all_of(terms: Sequence[Term]) -> Term:
    def conjunction(*values: Any) -> Any:
        truths = [truth(value) for value in values]
        return False if False in truths else UNKNOWN if None in truths else True

    return combined(conjunction, *terms)


def negated(term: Term) -> Term:
    return combined(lambda value: UNKNOWN if truth(value) is None else not value, term)


def present(term: Term, otherwise: Callable[[], Term]) -> Term:
    """As `dict.get` with a default."""
    if term.now is not ABSENT:
        return term
    return combined(lambda value, other: other if value is ABSENT else value, term, otherwise())
