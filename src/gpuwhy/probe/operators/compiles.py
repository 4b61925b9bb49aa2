"""Reads from torch.compile's own accounts which function it has compiled most often, and whether it gave up."""

from __future__ import annotations

import linecache
import re
import sys
from typing import Any

from ..journal import Journal
from ..names import QUOTED
from ..stacks import absolute

_GAVE_UP = re.compile(r"(recompile|cache.size).limit")
# The variable that a failed guard names. The values in its text may be anything of the job's.
_VARIABLE = re.compile(r"(?:[LG]\[')?([A-Za-z_]\w*)(?:'\])?((?:\.\w+)*)'? (==|size|stride|rank)")


class Compiles:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._last: dict[str, Any] = {}

    def record(self) -> None:
        accounts = getattr(sys.modules.get("torch._dynamo.utils"), "__dict__", {})
        again = [one for one in list(accounts.get("_compilation_metrics", ())) if _is_recompilation(one)]
        if not again:
            return
        most = max(again, key=lambda one: one.cache_size)
        own = [one for one in again if (one.co_filename, one.co_firstlineno) == (most.co_filename, most.co_firstlineno)]
        cause = _VARIABLE.search(str(getattr(most, "recompile_reason", "")))
        refusals = list(accounts.get("counters", {}).get("unimplemented", ()))
        found = {
            "function": most.co_name,
            "file": most.co_filename if most.co_filename.startswith("<") else absolute(most.co_filename),
            "line": most.co_firstlineno,
            "code": linecache.getline(most.co_filename, most.co_firstlineno).strip()[:QUOTED],
            "times": most.cache_size + (not getattr(most, "fail_type", None)),
            "seconds": round(sum(one.entire_frame_compile_time_s or 0.0 for one in own), 3),
            "gave_up": any(_GAVE_UP.search(str(text)) for text in refusals),
            "variable": cause and cause[1] + cause[2],
            "by_shape": bool(cause and cause[3] != "=="),
        }
        if found != self._last:
            self._last = found
            self._journal.add("recompiled", **found)


def _is_recompilation(metrics: Any) -> bool:
    return bool(getattr(metrics, "cache_size", None) and getattr(metrics, "co_filename", None))
