"""Keeps the probe's wrappers out of the job's warnings and tracebacks."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType, TracebackType
    from typing import Any, Callable

# `warnings` and `logging` pass over a frame whose file name holds these words when they look for the caller.
WRAPPER_FILE = "<gpuwhy, as unseen as importlib._bootstrap>"
PACKAGE = __name__.rpartition(".")[0] + "."  # what the names of the probe's modules begin with

hidden_codes: dict[CodeType, CodeType] = {}
_hooked: list[Any] = []


def is_probe_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(PACKAGE)


def hide_frames(wrapper: Any) -> Any:
    code = wrapper.__code__
    wrapper.__code__ = hidden_codes.setdefault(code, code.replace(co_filename=WRAPPER_FILE))
    return wrapper


def drop_wrapper_frame(error: BaseException) -> None:
    """Take the frame of the wrapper that caught this error out of its traceback. A bare `raise` must follow."""
    if sys.version_info >= (3, 11):
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
    elif not _hooked and not isinstance(error, (StopIteration, SystemExit)):
        # Here `raise` puts the frame back, so it is removed when the error is printed.
        _hooked.extend((sys.excepthook, _without_wrappers(sys.excepthook)))
        sys.excepthook = _hooked[1]


def reraise_signal_error(error: BaseException) -> None:
    """Raise it again if the job's signal handler raised it, which Python runs in whichever frame it interrupts.

    A handler is known by its argument, which is the frame that called it.
    """
    entry = error.__traceback__
    while entry and entry.tb_next:
        interrupted, entry = entry.tb_frame, entry.tb_next
        if not is_probe_frame(entry.tb_frame):
            values = list(entry.tb_frame.f_locals.values())
            values += [one for value in values if type(value) is tuple for one in value[-2:]]
            if any(value is interrupted for value in values):
                raise error


def restore_excepthook() -> None:
    if _hooked and sys.excepthook is _hooked[1]:
        sys.excepthook = _hooked[0]
    _hooked.clear()


def strip_wrapper_frames(entry: TracebackType | None) -> None:
    while entry and entry.tb_next:
        if entry.tb_next.tb_frame.f_code.co_filename == WRAPPER_FILE:
            entry.tb_next = entry.tb_next.tb_next
        else:
            entry = entry.tb_next


def _without_wrappers(hook: Callable[..., object]) -> Callable[..., None]:
    def excepthook(kind: type, error: BaseException, traceback: TracebackType | None) -> None:
        strip_wrapper_frames(traceback)
        hook(kind, error, traceback)

    return excepthook
