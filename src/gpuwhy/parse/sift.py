"""A long log, cut down in one pass to the parts that matter, so that time is linear and memory constant.

Kept are its start, its end, the surroundings of every known message or report and of the first failures, and intervals
at even distances, which stand for the step times and samples in between.
"""

from __future__ import annotations

import re
import sys
from itertools import chain, islice
from typing import Iterator

from gpuwhy.parse import alarms
from gpuwhy.parse.messages import MESSAGES
from gpuwhy.parse.messages.message import Hit, Message
from gpuwhy.parse.squeezed import Squeezed, squeeze

WHOLE = 1_000_000  # characters; up to here nothing is left out
ENDS = 100_000
BEFORE, AFTER = 4_000, 4_000
INTERVAL, MAX_INTERVALS = 4_000, 96
MAX_FINDS = 120
PER_PHRASE = 3
PATIENCE = 400  # false alarms of one phrase, after which only one place in each block is tried

# How the reports and settings begin that the other parsers read.
_LANDMARKS = (
    *("PyTorch version", "torch.__version__", "cuda.is_available()", "CUDA available", "sys.platform", "Name: torch"),
    *("torch==", "Driver Version", "KMD Version", "Slowdown : Active", "utilization.gpu", "GeForce", "Tesla"),
    *("CUDA_VISIBLE_DEVICES=", "gpu_ids:", "use_cpu:", "#SBATCH", "docker run", "End of gpuwhy report"),
    # Log prefixes can break a long message up, but not the name that it begins with.
    *("Traceback (most recent call last)", "RuntimeError:", "AssertionError:", "UserWarning:"),
)


def excerpt(blocks: Iterator[str]) -> tuple[str, bool]:
    """The text, and whether it is whole."""
    held, size = [], 0
    for block in blocks:
        held.append(block)
        size += len(block)
        if size > WHOLE:
            break
    else:
        return "".join(held), True
    sieve = _Sieve()
    for block in chain(held, blocks):
        sieve.feed(re.sub(r"\x1b\[[\d;]{0,40}m", "", block))
    return sieve.result(), False


class _Sieve:
    def __init__(self) -> None:
        self.wanted: dict[str, Message | None] = {squeeze(phrase): None for phrase in _LANDMARKS}
        self.wanted.update((squeeze(message.phrase), message) for message in MESSAGES)
        self.words = {needle: _words_of(needle) for needle in self.wanted}
        self.all_words = frozenset().union(*self.words.values())
        self.found: dict[str, int] = dict.fromkeys(self.wanted, 0)
        self.false_alarms = dict(self.found)
        self.finds: list[tuple[int, str]] = []  # each with its position in the whole
        self.intervals: list[tuple[int, str]] = []
        self.spacing = INTERVAL
        self.head = self.tail = ""
        self.size = self.failures = 0

    def feed(self, block: str) -> None:
        window = self.tail[-(BEFORE + AFTER) :] + block
        self._search(window, self.size + len(block) - len(window))
        self._watch(window, self.size + len(block) - len(window))
        self._sample(block)
        self.head += block[: ENDS - len(self.head)]
        self.tail = (self.tail + block)[-ENDS:]
        self.size += len(block)

    def _search(self, window: str, origin: int) -> None:
        """A find near the window's edge is left to the neighbouring window, which has its surroundings."""
        present = self._present(squeeze(window)) if len(self.finds) < MAX_FINDS else []
        text = Squeezed(window if present else "")
        for needle in present:
            tries = 40 if self.false_alarms[needle] < PATIENCE else 1
            for start, end in islice(text.places(needle), tries):
                at, message = text.offset(start), self.wanted[needle]
                if not BEFORE <= at < len(window) - AFTER:
                    continue
                if message and message.read(Hit(text, start, end)) is None:
                    self.false_alarms[needle] += 1
                    continue
                self.finds.append((origin + at - BEFORE, window[at - BEFORE : at + AFTER]))
                self.found[needle] += 1
                if self.found[needle] == PER_PHRASE:
                    del self.wanted[needle]
                break

    def _watch(self, window: str, origin: int) -> None:
        """A failure that no message covers must also be kept, or what is left would look healthy."""
        if self.failures == PER_PHRASE:
            return
        low = window.encode("ascii", "replace").lower().decode("ascii")
        places = chain(alarms.failures_in(low), alarms.levels_in(window))
        inside = (at for at in places if max(BEFORE, ENDS - origin) <= at < len(window) - AFTER)
        at = next((at for at in inside if not alarms.is_chatter(window, at)), None)
        if at is not None:
            self.finds.append((origin + at - BEFORE, window[at - BEFORE : at + AFTER]))
            self.failures += 1

    def _present(self, squeezed: str) -> list[str]:
        """Wherever a long phrase stands, it covers one aligned word of 8 bytes. One pass over those rules most out."""
        data = squeezed.encode()
        seen = self.all_words.intersection(memoryview(data[: len(data) // 8 * 8]).cast("Q"))
        possible = (needle for needle in self.wanted if not self.words[needle] or self.words[needle] & seen)
        return [needle for needle in possible if needle in squeezed]

    def _sample(self, block: str) -> None:
        if not self.intervals or self.size - self.intervals[-1][0] >= self.spacing:
            self.intervals.append((self.size, block[:INTERVAL]))
        if len(self.intervals) > MAX_INTERVALS:
            self.intervals = self.intervals[::2]
            self.spacing = self.intervals[1][0]

    def result(self) -> str:
        pieces = sorted([(0, self.head), *self.finds, *self.intervals, (self.size - len(self.tail), self.tail)])
        runs: list[tuple[int, str]] = []
        for start, text in pieces:
            if runs and start <= runs[-1][0] + len(runs[-1][1]):
                first, held = runs[-1]
                runs[-1] = (first, held + text[first + len(held) - start :])
            else:
                runs.append((start, text))
        return "\n".join(_trimmed(text, start > 0, start + len(text) < self.size) for start, text in runs)


def _words_of(needle: str) -> frozenset[int]:
    data = needle.encode()
    offsets = range(8) if len(data) >= 15 else ()
    return frozenset(int.from_bytes(data[at : at + 8], sys.byteorder) for at in offsets)


def _trimmed(text: str, at_start: bool, at_end: bool) -> str:
    """Without the broken line, or else the broken word, at each cut."""
    mark = "\n" if "\n" in text[:1000] and "\n" in text[-1000:] else " "
    start = text.find(mark, 0, 1000) + 1 if at_start else 0
    end = text.rfind(mark, -1000) if at_end else -1
    return text[start:end] if end > 0 else text[start:]
