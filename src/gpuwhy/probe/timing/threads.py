"""Reads from their stacks whether the job's threads serve requests, wait or work."""

from __future__ import annotations

import sys
import threading
from types import FrameType

from ..frames import all_frames, outwards
from ..stacks import is_installed

# Packages that call the job's code when a request or a task comes.
SERVERS = (
    *("socketserver", "uvicorn", "hypercorn", "granian", "starlette", "werkzeug", "waitress", "gunicorn", "gradio"),
    *("streamlit", "tornado", "aiohttp", "sanic", "grpc", "celery", "rq"),
)
_POOLS = ("concurrent", "anyio")
_NOTEBOOKS = ("IPython", "ipykernel")  # their kernel is itself built on tornado
_PARKING = ("threading", "queue", "selectors", "concurrent.futures.thread", "asyncio.windows_events", "asyncio.runners")


def _with_packages(innermost: FrameType | None) -> list[tuple[FrameType, str]]:
    found = []
    for frame in outwards(innermost):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _NOTEBOOKS:
            break
        found.append((frame, "socketserver" if frame.f_code.co_name == "accept" and package == "socket" else package))
    return found


def packages_running() -> set[str]:
    """Those that have a frame on the stack of any thread."""
    return {package for frame in all_frames().values() for _, package in _with_packages(frame)}


def in_server(frame: FrameType | None) -> bool:
    """No generator is left half-way here: closing it would swallow what the job's signal handler raised meanwhile."""
    return not {package for _, package in _with_packages(frame)}.isdisjoint(SERVERS)


def is_serving() -> bool:
    """Whether the calling thread answers requests. A server beside the main thread may only show its metrics."""
    if threading.current_thread() is threading.main_thread() or "ipykernel" in sys.modules:
        return in_server(sys._getframe())
    return not packages_running().isdisjoint(SERVERS)


def in_request(frame: FrameType | None) -> bool:
    """Whether a server or a pool has called the job's own code."""
    own = False
    for outer, package in _with_packages(frame):
        if own and package in SERVERS + _POOLS:
            return True
        own = own or not is_installed(outer.f_code.co_filename)
    return False


def is_parked(frame: FrameType) -> bool:
    """Whether it waits for another thread, or for something to do."""
    return frame.f_globals.get("__name__") in _PARKING
