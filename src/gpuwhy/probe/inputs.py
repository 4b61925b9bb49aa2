"""Reads the size of a batch from what the model is called with."""

from __future__ import annotations

from typing import Any

from .journal import Journal
from .models import Models


class Inputs:
    def __init__(self, torch: Any, journal: Journal, models: Models) -> None:
        self._tensor, self._journal, self._models = torch.Tensor, journal, models

    def of(self, args: tuple[Any, ...], kwargs: dict[str, Any], fed: int) -> tuple[int, Any, Any]:
        """The size, and the first tensor's shape and type. `args` begin with the module; `fed` is the loader's."""
        batch = first = args[1] if len(args) > 1 else None
        if not isinstance(batch, self._tensor):
            batch = self._models.first_tensor((args, kwargs))
            if batch is None or getattr(batch, "is_nested", False):
                return fed, None, None
            if isinstance(first, list) and len(first) <= fed:  # one tensor a sample, as detectors take them
                return len(first), (len(first), *batch.shape), batch.dtype
        elif getattr(batch, "is_nested", False):
            return fed, None, None
        shape = batch.shape
        if not shape or type(shape[0]) is not int:
            return 0, None, None
        # The first dimension is not the batch when sequences come first, or a graph's nodes.
        size = min(shape[0], fed) if fed and (shape[0] == fed or fed not in shape[1:2]) else fed or shape[0]
        return size, shape, batch.dtype
