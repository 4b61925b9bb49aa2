"""Which entry sets a value: the term must give the live value, and the wanted one once that entry is changed."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

from ..stacks import absolute
from .objects import ABSENT, is_plain, is_same
from .terms import Entry, Term

# The one that is easiest for the user to change comes first.
_KINDS = ("flag", "key", "variable", "config", "literal")
_LARGE = 1 << 14


def tried(actual: Any) -> tuple[Any, ...]:
    """The values that are given to an entry, to see whether a number or a switch follows."""
    now = actual if type(actual) is int else 0
    return (True, False) if type(actual) is bool else (now - 1, now + 1, 2 * now + 3, _LARGE)


def of_number(term: Term, actual: Any) -> dict[str, Any] | None:
    """A value that is scaled or shifted on its way has none. One that is only limited has, with that limit."""
    term = term.checked(actual)
    if type(actual) is not int and actual is not None:
        return None

    def test(entry: Entry) -> dict[str, Any] | None:
        most = term.given(entry, _LARGE)
        most = most if type(most) is int else _LARGE
        numbers = [number for number in tried(actual)[:-1] if 0 < number <= most]
        follows = numbers and all(is_same(term.given(entry, number), number) for number in numbers)
        return {"most": most if most < _LARGE else None} if follows else None

    return _best(term, actual, test)


def of_switch(term: Term, actual: Any) -> dict[str, Any] | None:
    term = term.checked(actual)
    # The False of `if workers: persistent = True; else: persistent = False` is not the place to change it.
    kinds = _KINDS[:-1] if not actual and len(term.reads) > 1 else _KINDS
    wanted = {value: lambda found, value=value: found is value for value in (True, False)}
    return (
        of_choice(term, actual, wanted, dict.fromkeys(wanted, (True, False)), kinds) if type(actual) is bool else None
    )


def of_choice(
    term: Term,
    actual: Any,
    wanted: Mapping[Any, Callable[..., Any]],
    spellings: Mapping[Any, Sequence[Any]],
    kinds: Sequence[str] = _KINDS,
) -> dict[str, Any] | None:
    """For each thing that may be asked for, `wanted` tests the outcome, and `spellings` are the values to try."""
    term = term.checked(actual)

    def test(entry: Entry) -> dict[str, Any] | None:
        pairs = []
        for asked, is_met in wanted.items():
            values = [one for one in spellings[asked] if entry.value in (None, ABSENT) or _is_like(one, entry)]
            pairs += [[asked, one] for one in values if is_met(term.given(entry, one))][:1]
        changes = any(not wanted[asked](actual) for asked, _ in pairs)
        return {"spellings": pairs} if changes and entry.kind in kinds else None

    return _best(term, actual, test)


def _is_like(value: Any, entry: Entry) -> bool:
    return type(value) is type(entry.value) or entry.kind == "variable"


def _best(term: Term, actual: Any, test: Callable[[Entry], dict[str, Any] | None]) -> dict[str, Any] | None:
    for kind in _KINDS:
        found = [(entry, more) for entry in term.reads if entry.kind == kind and (more := test(entry))]
        # Of `args.valid_batch or args.batch`, it is the one that gives the value now.
        found = [one for one in found if is_same(one[0].value, actual)] or found
        if found:
            return _described(*found[0]) if len(found) == 1 else None
    return None


def _described(entry: Entry, more: dict[str, Any]) -> dict[str, Any]:
    fields = {"kind": entry.kind, "name": entry.name, "line": entry.line, "column": entry.column}
    fields.update(entry.details, **more, file=entry.file and absolute(entry.file))
    fields["value"] = entry.value if is_plain(entry.value) else None
    return {name: value for name, value in fields.items() if value is not None}
