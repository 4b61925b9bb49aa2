"""The number of rows of a tensor, for a job that makes its batches without a DataLoader."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from .scopes import Scope, called, dotted
from .terms import NOTHING, Term

if TYPE_CHECKING:
    from .tracer import Tracer

ROWS: Any = object()  # at the end of a path

_LIBRARIES = ("torch", "np", "numpy", "random")
_KEEPING = ("to", "cuda", "pin_memory", "float", "half", "long", "contiguous", "clone", "detach", "astype")
_CONVERTING = ("stack", "tensor", "as_tensor", "from_numpy", "array", "asarray")
# Where each takes the shape, if not as `size`.
_MAKING = {"randint": -1, "choice": 1, "sample": 1, **dict.fromkeys(("rand", "randn", "zeros", "ones", "empty"), 0)}


def of_call(tracer: Tracer, call: Any, scope: Scope) -> Term | None:
    name, of_library = called(call), dotted(call.func).partition(".")[0] in _LIBRARIES
    if name == "range" and len(call.args) == 1:
        return tracer.term(call.args[0], scope)
    if not of_library:
        keeps = name in _KEEPING and isinstance(call.func, ast.Attribute)
        return tracer.term(call.func.value, scope, (ROWS,)) if keeps else None
    if name in _CONVERTING and call.args:
        return tracer.term(call.args[0], scope, (ROWS,))
    sizes = [keyword.value for keyword in call.keywords if keyword.arg == "size"]
    sizes += call.args[_MAKING[name] :][:1] if name in _MAKING else []
    return tracer.term(getattr(sizes[0], "elts", sizes)[0], scope) if sizes else NOTHING


def of_expression(tracer: Tracer, node: Any, scope: Scope) -> Term:
    if isinstance(node, ast.ListComp) and len(node.generators) == 1 and not node.generators[0].ifs:
        return tracer.term(node.generators[0].iter, scope, (ROWS,))
    return NOTHING


def of_index(tracer: Tracer, index: Any, scope: Scope) -> Term:
    """`data[chosen]`, or `data[start : start + size]`."""
    if not isinstance(index, ast.Slice):
        return tracer.term(index, scope, (ROWS,))
    upper = index.upper
    if (
        isinstance(upper, ast.BinOp)
        and isinstance(upper.op, ast.Add)
        and dotted(upper.left) == dotted(index.lower) != ""
    ):
        return tracer.term(upper.right, scope)
    return NOTHING
