"""Frees the GPU memory that the last traceback and IPython's output history hold."""

from __future__ import annotations

import contextlib
import gc

from gpuwhy.collect import notebook
from gpuwhy.collect.holders import Search, started_torch


def release() -> None:
    """An output or an error that holds nothing on a GPU stays."""
    torch = started_torch()
    if torch is None:
        return
    _let_go(Search(torch))
    gc.collect()
    with contextlib.suppress(RuntimeError):  # after a failed kernel nothing can be given back
        torch.cuda.empty_cache()


def _let_go(search: Search) -> None:
    kept = notebook.kept()
    reaches = [search.reach(one.value) for one in kept]
    holding = [one for one, reach in zip(kept, reaches) if reach.storages or not reach.whole]
    error_holds = any(one.kind == "traceback" for one in holding)
    for one in kept:
        if error_holds if one.kind == "traceback" else any(one is other for other in holding):
            one.release()
