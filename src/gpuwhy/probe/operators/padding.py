"""The lengths of the sequences in a few batches, from the attention mask. Nothing waits for the GPU."""

from __future__ import annotations

import collections
import ctypes
from typing import Any

from ..backends import on_gpu
from ..gpu import Event, Gpu
from ..journal import Journal
from ..stacks import Stacks
from ..timing.steps import Steps
from .dispatch import has_modes

STEPS = 16  # at the start of the job, and again at the start of its training
LARGEST = 1 << 17  # elements


class Padding:
    def __init__(self, torch: Any, journal: Journal, stacks: Stacks, steps: Steps, gpu: Gpu) -> None:
        self._torch, self._journal, self._stacks, self._steps, self._gpu = torch, journal, stacks, steps, gpu
        self._left = {False: STEPS, True: STEPS}
        self._wanted = False
        self._copies: list[tuple[Any, Event, int, bool]] = []

    def between_steps(self) -> bool:
        """Return whether it wants this step's first call."""
        self.record()
        trains = self._steps.trained_count > 0
        self._wanted = self._left[trains] > 0
        self._left[trains] -= self._wanted
        return self._wanted

    def take(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        torch, gpu = self._torch, self._gpu
        holders = [one.data if isinstance(one, collections.UserDict) else one for one in (kwargs, *inputs[:1])]
        masks = [one.get("attention_mask") for one in holders if type(one) is dict]
        mask = next((one for one in masks if type(one) is torch.Tensor), None)
        if not self._wanted or mask is None or not gpu.usable or has_modes(torch):
            return
        self._wanted = False
        if not on_gpu(mask) or mask.device.index != gpu.device or getattr(mask, "is_nested", False):
            return
        plain = mask.layout == torch.strided and mask.is_contiguous() and not mask.is_floating_point()
        if plain and mask.dim() == 2 and mask.numel() <= LARGEST and gpu.is_on_its_stream():
            copy = torch.Tensor.__base__.to(mask, "cpu", non_blocking=True)  # past the wrapper of a traced step
            self._copies.append((copy, gpu.record_event(), self._stacks.here(), torch.is_grad_enabled()))

    def record(self) -> None:
        """Call from the job's thread, since freeing a pinned tensor uses its stream."""
        while self._copies and self._gpu.usable and self._copies[0][1].query() and not has_modes(self._torch):
            copy, _, stack, learning = self._copies.pop(0)
            lengths = [len(row) - row.count(0) for row in copy.tolist()]
            self._journal.add("padding", stack=stack, learning=learning, width=copy.shape[1], lengths=lengths)

    def forked(self) -> None:
        """Freeing them in a child would abort it."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._copies))
        self._copies = []
