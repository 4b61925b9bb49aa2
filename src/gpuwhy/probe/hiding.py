"""Keeps the probe's wrappers out of the job's warnings and tracebacks."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, TracebackType
    from typing import Any, Callable

# `warnings` and `logging` pass over a frame whose file name holds these words when they look for the caller.
FILE_NAME = "<gpuwhy, as unseen as importlib._bootstrap>"

hidden: dict[CodeType, CodeType] = {}
_hooked: list[Any] = []


def hide(wrapper: Any) -> Any:
    code = wrapper.__code__
    wrapper.__code__ = hidden.setdefault(code, code.replace(co_filename=FILE_NAME))
    return wrapper


def step_aside(error: BaseException) -> None:
    """Take the wrapper that caught this error out of its traceback. A bare `raise` must follow."""
    if sys.version_info >= (3, 11):
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
    elif not _hooked and not isinstance(error, (StopIteration, SystemExit)):
        # Here `raise` puts the frame back, so it is removed when the error is printed.
        _hooked.extend((sys.excepthook, _without_wrappers(sys.excepthook)))
        sys.excepthook = _hooked[1]


def pass_on(error: BaseException) -> None:
    """Raise it again if the job's signal handler raised it, which Python runs in whichever frame it interrupts.

    A handler is known by its argument, which is the frame that called it.
    """
    entry, probe = error.__traceback__, __name__.rpartition(".")[0]
    while entry and entry.tb_next:
        interrupted, entry = entry.tb_frame, entry.tb_next
        if entry.tb_frame.f_globals.get("__package__") != probe:
            values = list(entry.tb_frame.f_locals.values())
            values += [one for value in values if type(value) is tuple for one in value[-2:]]
            if any(value is interrupted for value in values):
                raise error


def unhook() -> None:
    if _hooked and sys.excepthook is _hooked[1]:
        sys.excepthook = _hooked[0]
    _hooked.clear()


def strip(entry: TracebackType | None) -> None:
    while entry and entry.tb_next:
        if entry.tb_next.tb_frame.f_code.co_filename == FILE_NAME:
            entry.tb_next = entry.tb_next.tb_next
        else:
            entry = entry.tb_next


def _without_wrappers(hook: Callable[..., object]) -> Callable[..., None]:
    def excepthook(kind: type, error: BaseException, traceback: TracebackType | None) -> None:
        strip(traceback)
        hook(kind, error, traceback)

    return excepthook
