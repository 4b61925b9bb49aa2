"""`gpuwhy.memory()` and `gpuwhy.free_memory()`."""

from __future__ import annotations

import gc
import sys
from types import FrameType

from gpuwhy.actions.release import release
from gpuwhy.api.shown import Shown
from gpuwhy.collect import holders, notebook
from gpuwhy.facts.session import Holdings
from gpuwhy.probe import source
from gpuwhy.report import Report
from gpuwhy.reports.check import holdings


def memory(caller: FrameType, show: bool) -> Report:
    allocated = Holdings(holders.pools()).allocated
    gc.collect()  # or what is garbage would pass for memory that something unknown holds
    found = _survey(caller)
    return _shown(holdings.describe(found, allocated - found.allocated), show)


def free_memory(caller: FrameType, show: bool) -> Report:
    before = _survey(caller)
    release()
    return _shown(holdings.after_release(before, _survey(caller)), show)


def _survey(caller: FrameType) -> Holdings:
    """Called from a function, its own variables count too."""
    known = source.variables(caller)
    own = {name: known[name] for name in (*caller.f_code.co_varnames, *caller.f_code.co_cellvars) if name in known}
    return holders.survey({**notebook.variables(), **own})


def _shown(report: Report, show: bool) -> Report:
    shown = Shown.of(report)
    if show:
        shown.show(sys.stdout)
    return shown
