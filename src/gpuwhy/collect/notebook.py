"""The only module that calls IPython: its cells, and what it keeps of their results and errors."""

from __future__ import annotations

import builtins
import contextlib
import linecache
import os
import sys
from typing import Any, Callable, Iterator, NamedTuple

from gpuwhy.facts.session import HolderKind

_UNDERSCORES = ("_", "__", "___")
_LAST_ERROR = ("last_value", "last_exc", "last_traceback", "last_type")
_run_by_magic: dict[str, int] = {}


class Kept(NamedTuple):
    """A reference that the interpreter holds by itself, such as the last traceback."""

    kind: HolderKind
    name: str
    value: object
    release: Callable[[], object]


def shell() -> Any:
    """None outside IPython."""
    find = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return find() if find else None


def current_cell() -> int | None:
    return len(shell().history_manager.input_hist_raw) - 1 if shell() else None


def register_cell(source: str, raw: str) -> str:
    """Give the body of a cell magic a file name, under which tracebacks and debuggers find its lines."""
    number = current_cell() or 0
    name = str(shell().compile.cache(source, number, raw))
    _run_by_magic[name] = number
    return name


@contextlib.contextmanager
def cells_by_name() -> Iterator[dict[str, str]]:
    """From each cell's made-up file name to the name that the user knows. Meanwhile linecache knows both."""
    sources = enumerate(shell().history_manager.input_hist_parsed) if shell() else ()
    numbers = {source.strip(): number for number, source in sources if source}
    cells = {}
    for file, entry in list(linecache.cache.items()) if numbers else ():
        if len(entry) == 4 and (entry[1] is None or not os.path.exists(file)):  # IPython 7 dates its cells
            number = _run_by_magic.get(file) or numbers.get("".join(entry[2]).strip())
            if number:
                cells[file] = f"Cell In[{number}]"
                linecache.cache[cells[file]] = (entry[0], None, entry[2], cells[file])
    try:
        yield cells
    finally:
        for name in cells.values():
            linecache.cache.pop(name, None)


def variables() -> dict[str, object]:
    """The user's variables, which may include `_`."""
    ipython = shell()
    names = dict(ipython.user_ns if ipython else vars(sys.modules["__main__"]))
    hidden = ipython.user_ns_hidden if ipython else {}
    own = {name: value for name, value in names.items() if name not in hidden or hidden[name] is not value}
    return {name: value for name, value in own.items() if isinstance(name, str) and name != "__builtins__"}


def kept() -> list[Kept]:
    return [*_errors(), *_outputs()]


def _errors() -> Iterator[Kept]:
    """Each of these alone keeps every local variable of every frame that the error passed through."""
    ipython = shell()
    places = [(sys, name) for name in _LAST_ERROR]
    if ipython:
        result = ipython.last_execution_result
        places += [(ipython.InteractiveTB, "tb"), (result, "error_in_exec")]
    for owner, name in places:
        if getattr(owner, name, None) is not None:
            yield Kept("traceback", "the last traceback", getattr(owner, name), _remover(owner, name))


def _outputs() -> Iterator[Kept]:
    ipython = shell()
    if not ipython:
        if hasattr(sys, "ps1") and "_" in vars(builtins):
            yield Kept("output", "_", vars(builtins)["_"], _remover(builtins, "_"))
        return
    history, hidden = ipython.history_manager.output_hist, ipython.user_ns_hidden
    for number, value in list(history.items()):
        yield Kept("output", f"Out[{number}]", value, _forgetter(history, number))
    for name, value in list(hidden.items()):
        if name in _UNDERSCORES or (name[:1] == "_" and name[1:].isdigit()):
            yield Kept("output", name, value, _blanker(ipython, name))
    for name in _UNDERSCORES:
        yield Kept("output", name, getattr(ipython.displayhook, name), _remover(ipython.displayhook, name, ""))
    if ipython.last_execution_result:
        result = ipython.last_execution_result
        yield Kept("output", "the last result", result.result, _remover(result, "result"))


def _remover(owner: object, name: str, blank: object = None) -> Callable[[], None]:
    """pdb and IPython ask whether `sys` has the name at all."""
    return lambda: delattr(owner, name) if owner in (sys, builtins) else setattr(owner, name, blank)


def _forgetter(history: dict[int, object], number: int) -> Callable[[], object]:
    return lambda: history.pop(number, None)


def _blanker(ipython: Any, name: str) -> Callable[[], None]:
    def blank() -> None:
        names, hidden = ipython.user_ns, ipython.user_ns_hidden
        for store in (names, hidden) if names.get(name) is hidden[name] else (hidden,):  # else the user has taken it
            if name in _UNDERSCORES:
                store[name] = ""
            else:
                del store[name]

    return blank
