"""The form in which this user changes a value: their own command, an entry of their config, or a literal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping

from gpuwhy.facts import Facts
from gpuwhy.facts.origins import Origin
from gpuwhy.report import Edit


@dataclass(frozen=True)
class Forms:
    commands: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()
    covered: frozenset[Origin] = frozenset()  # those whose new values these set


def forms_of(facts: Facts, values: Mapping[Origin, object]) -> Forms:
    edits = {
        origin: Edit(origin.location, f"{origin.name} = {value!r}")
        for origin, value in values.items()
        if origin.kind == "literal"
    }
    return Forms(edits=tuple(edits.values()), covered=frozenset(edits))
