"""The kind of work that an operator or a kernel does, by its name."""

from __future__ import annotations

import functools
import re

from gpuwhy.facts.kernels import OperatorKind
from gpuwhy.knowledge import table


@functools.lru_cache(maxsize=4096)
def kind_of(operator: str | None, kernel: str | None = None) -> OperatorKind:
    """A library's operator counts with its helper kernels, and any other is told by its kernel, if that is known.

    The operators of an optimizer's step are of the kind "optimizer", which only the caller can know.
    """
    of_operator = _matched("operators", re.sub(r"^aten(::|\.)|\.\w+$", "", operator)) if operator else None
    of_kernel = _matched("kernels", kernel) if kernel else None
    if of_kernel == "communication":
        return of_kernel
    if of_operator and of_operator not in ("elementwise", "reduction"):
        return of_operator
    return of_kernel or of_operator or "other"


def _matched(names: str, name: str) -> OperatorKind | None:
    kinds: dict[OperatorKind, str] = table("operators")[names]
    return next((kind for kind, pattern in kinds.items() if re.search(pattern, name[:1000], re.IGNORECASE)), None)


@functools.lru_cache(maxsize=4096)
def has_trait(kernel: str, trait: str) -> bool:
    """The traits are in the table of operators."""
    return re.search(table("operators")["traits"][trait], kernel[:1000], re.IGNORECASE) is not None
