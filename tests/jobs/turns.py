"""Lets several jobs run in turns, a block of steps each, and time only their own blocks."""

import json
import os
import resource
import time
from pathlib import Path

BLOCK = int(os.environ.get("PLANTED_BLOCK", 250))  # steps; the first block is warm-up


class Turns:
    def __init__(self, own, following):
        self._own, self._descriptors = Path(own), [os.open(pipe, os.O_RDWR) for pipe in (own, following)]
        self._last = int(os.environ["PLANTED_BATCHES"]) // BLOCK * BLOCK
        self._steps, self._seconds, self._began = 0, 0.0, None

    def tick(self):
        self._steps += 1
        if self._steps % BLOCK:
            return
        if self._began:
            self._seconds += time.perf_counter() - self._began
            os.write(self._descriptors[1], b".")
        else:
            self._own.with_suffix(".ready").touch()
        os.read(self._descriptors[0], 1)
        self._began = time.perf_counter()
        if self._steps == self._last:  # all have done their last block, so this job's exit disturbs none
            os.write(self._descriptors[1], b".")
            ram = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            self._own.with_suffix(".json").write_text(
                json.dumps({"step": self._seconds / (self._last - BLOCK), "ram": ram})
            )
