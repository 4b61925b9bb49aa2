"""What the user is told of the barrier: exactly what this machine's holds back, and what it does not."""

from __future__ import annotations

import re
from typing import Iterator

from gpuwhy.errors import GpuwhyError
from gpuwhy.tune.barrier import nearby
from gpuwhy.tune.barrier.base import Terms
from gpuwhy.tune.barrier.choice import NONE, Choice

_CACHES = "New downloads and compiled kernels stay in their caches."
_FILES = {
    "overlay": f"No trial can change a file of yours: what it writes goes to an overlay, and is thrown away. {_CACHES}",
    "landlock": (
        "No trial can change a file of yours: Landlock denies that, and the job writes to a copy. Its new files appear "
        f"while it runs, and are then removed. {_CACHES}"
    ),
    "sandbox": (
        "No trial can change a file of yours outside the libraries' caches: macOS's sandbox denies that. New files "
        "that Python makes are removed afterwards, and those of other programs stay."
    ),
    "held-open": (
        "No program, not even your editor, can change the {} in this folder and in those that the command names: they "
        "are held open while a trial runs. Other files are spared by Python's own writes, but NOT protected from "
        "native libraries and other programs. New files that Python makes are removed afterwards, and others stay."
    ),
    NONE: (
        "Your files are NOT protected. Python's own writes go to copies, but a native library, a shell script or "
        "another program can change or remove any file."
    ),
}
_TRACKERS = "Weights & Biases, MLflow, Comet, Neptune, ClearML, SwanLab and uploads to the Hugging Face Hub are off."
_GATEWAY = (
    "A trial can download over HTTP and HTTPS, but cannot upload, or connect to any other server. A ping or a message "
    "that is sent as a GET request looks like a download, and does arrive."
)
AFTER_A_REFUSAL = (
    "gpuwhy refused a request that would have sent something, and the job did not get over that. Switch this logging "
    "or upload off while you tune. With --network, every trial would really send it."
)
_OPEN = f"{_TRACKERS} Whatever else the job sends is NOT held back"
_DENIALS = re.compile(
    r"(?i)permission|denied|not permitted|read-?only|another process|sharing violation|cross-device|resource busy"
    r"|too large for defined|unable to open|cannot be opened"
)


def require_a_barrier(choice: Choice) -> None:
    if choice.name == NONE:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in choice.failures.items())
        raise GpuwhyError(
            f"this system cannot keep a trial from changing your files, so none was run.{reasons}\n"
            "To accept that risk, best in a copy of the project, add --unprotected."
        )


def promise(choice: Choice, terms: Terms) -> str:
    network = _GATEWAY if choice.holds_network else f"{_OPEN}{' (--network)' * terms.network}."
    files = _FILES[choice.name].format(_reach(terms) if choice.name == "held-open" else "")
    return f"Files: {files}\nNetwork: {network}\nEach trial is killed once it has enough steps, and dies with gpuwhy."


def _reach(terms: Terms) -> str:
    paths, whole = nearby.to_hold(terms)
    return f"{len(paths):,} files" if whole else f"first {len(paths):,} files (datasets and environments come last)"


def as_a_cause(choice: Choice, error: str) -> Iterator[str]:
    if choice.name != NONE and _DENIALS.search(error):
        yield (
            "If the job runs without gpuwhy, the barrier has denied it a write. Give it a new output folder, "
            "or have it open that file read-only, while you tune."
        )
