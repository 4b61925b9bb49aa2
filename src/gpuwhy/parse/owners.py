"""Whose message a line is, and which runtime a text is about. CUDA's errors read the same whoever passes them on."""

from __future__ import annotations

import re
from typing import Iterable, Sequence

from gpuwhy.facts.symptoms import Symptom
from gpuwhy.knowledge.runtimes import PYTORCH, Runtime, runtimes
from gpuwhy.parse.paste import Paste, compiled

FRAMES = 1_500  # characters before a message in which its innermost frame is looked for
NEARBY = 500  # on either side

_FRAME = r"-packages[/\\]{1,2}([a-z_][a-z0-9_]{1,40})[/\\]"
_LOADERS = ("nvidia", "cffi", "pkg_resources", "importlib_metadata", "ipython", "ipykernel", "wrapt")  # act for others
_ONLY_TORCH_SAYS = (
    "torch-not-found",
    "not-compiled-with-cuda",
    "unsupported-architecture",
    "data-parallel",
    "offloaded",
)
_TORCH_FRAMEWORKS = ("lightning", "pipeline", "accelerate", "ultralytics")
# These are about the machine or the job's end, and say nothing of which runtime is in trouble.
_NOBODYS = (
    *("no-driver", "driver-mismatch", "cuda-init-failed", "container-runtime", "host-out-of-memory", "time-limit"),
    *("shm-exhausted", "worker-start"),
)


class Owners:
    def __init__(self, paste: Paste, original: str, trains: bool) -> None:
        """`original` still has the log prefixes, in which runtimes name themselves. `trains` is for a text with
        step times: the logs that gpuwhy reads are all of PyTorch's frameworks."""
        self.paste = paste
        whole = f"{paste.low}\n{original.lower()}"
        folders = set(compiled(_FRAME).findall(whole))
        known = runtimes().values()
        self.at_work = [one.name for one in known if _holds(whole, one.marks) or folders.intersection(one.packages)]
        self.heard = [one.name for one in known if _holds(whole, one.chatter)]
        self.named = [one.name for one in known if any(_names(whole, word) for word in one.mentions)]
        self.shows_torch = trains or PYTORCH in (*self.at_work, *self.named)

    def of_symptom(self, symptom: Symptom) -> str | None:
        details = symptom.details
        if symptom.kind in _ONLY_TORCH_SAYS or details.get("by") in _TORCH_FRAMEWORKS or details.get("package"):
            return PYTORCH
        if symptom.kind in _NOBODYS:
            return PYTORCH if self._on_line(symptom.quote.lower()) == PYTORCH else None
        at = self.paste.text.replace("\n", " ").find(symptom.quote[:60])
        # Whichever package fails to load a library is the one that needs it.
        importer = self._frame(at) if symptom.kind == "library-clash" and details.get("reason") == "missing" else None
        return self.at(at) or importer or self._by_default()

    def at(self, position: int) -> str | None:
        """The line itself decides, then the innermost frame, then the nearest mark."""
        if position < 0:
            return None
        paste = self.paste
        line = paste.low[paste.line_start(position) : paste.line_end(position)]
        folder = self._frame(position)
        framed = next((one.name for one in runtimes().values() if folder in one.packages), None)
        return self._hosted(self._on_line(line) or framed or self._nearest(position))

    def subject(self, owners: Sequence[str | None], alarm: int | None, about_torch: bool) -> str | None:
        """The runtime other than PyTorch that the text is about, given the owners of its symptoms."""
        if PYTORCH in owners:
            return None
        blamed = next(filter(None, owners), None) or (None if alarm is None else self.at(alarm))
        if not blamed and not (self.shows_torch and about_torch):
            blamed = next((name for name in self.at_work if name != PYTORCH), None) or self._by_default()
        return None if blamed == PYTORCH else self._hosted(blamed)

    def _by_default(self) -> str:
        return PYTORCH if self.shows_torch else next(iter([*self.at_work, *self.heard, *self.named]), PYTORCH)

    def _hosted(self, name: str | None) -> str | None:
        """A program prints the messages of a runtime inside it, as Ollama does llama.cpp's, but has its own cures."""
        hosts = (one.name for one in runtimes().values() if name in one.holds)
        return next((host for host in hosts if host in (*self.at_work, *self.named)), name)

    def _on_line(self, line: str) -> str | None:
        folders = compiled(_FRAME).findall(line)
        fitting = [one.name for one in runtimes().values() if _holds(line, one.marks) or set(folders) & {*one.packages}]
        return next((name for name in fitting if name != PYTORCH), PYTORCH) if fitting else None

    def _frame(self, position: int) -> str | None:
        before = self.paste.low[max(0, position - FRAMES) : max(0, position)].rpartition("traceback (most recent")[2]
        folders: list[str] = [name for name in compiled(_FRAME).findall(before) if name not in _LOADERS]
        return folders[-1] if folders else None

    def _nearest(self, position: int) -> str | None:
        distances = [(self._distance(one, position), one.name) for one in runtimes().values()]
        distance, name = min(distances, key=lambda pair: pair[0])
        return name if distance < NEARBY else None

    def _distance(self, runtime: Runtime, position: int) -> int:
        low, start = self.paste.low, max(0, position - NEARBY)
        places = [low.rfind(mark, start, position) for mark in runtime.marks]
        places += [low.find(mark, position, position + NEARBY) for mark in runtime.marks]
        return min((abs(place - position) for place in places if place >= 0), default=NEARBY)


def _holds(text: str, phrases: Iterable[str]) -> bool:
    return any(phrase in text for phrase in phrases)


def _names(text: str, word: str) -> bool:
    """As a word of its own, not as the end of another, such as "Ajax"; PyTorch is the one exception."""
    return word in text and (word == "torch" or bool(re.search(rf"{word}(?<![a-z]{word})(?!typing)", text)))
