from __future__ import annotations

from gpuwhy.advice.speed import gains, workers
from gpuwhy.advice.speed.data_wait import loading_of
from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules import speed
from gpuwhy.rules.input.input_bound import line_in_words, loader_in_words
from gpuwhy.rules.rule import Rule
from gpuwhy.units import times

DOC = """\
The GPU waits for data, and the code that loads it is not computing but waiting on a line that reads. That is a slow
disk, a network folder, or a mounted drive such as Google Drive.

Copy the data to a local SSD first, pack many small files into a few large ones, or shrink it until RAM can cache it.
More workers overlap the waits on a network, and do little for a spinning disk."""

_LOCAL = "Copy the data to a local SSD before training, or pack its small files into a few large ones."
_REMOTE = ("nfs", "cifs", "smb", "fuse", "lustre", "gpfs", "ceph", "beegfs")


def check(facts: Facts) -> Finding | None:
    loading = loading_of(facts.job)
    if not loading or not loading.is_storage or loading.slowdown.gain < gains.MIN_GAIN or loading.slowdown.idle <= 0:
        return None
    slowdown, loader, hot = loading.slowdown, loading.loader, loading.hot
    kind = (loader and loader.file_system) or ""
    more, count = workers.advice(facts, loading, loader, "") if loader else (Fix(""), None)
    overlap = f" If it must stay where it is, workers can overlap the waits. {more.text.strip()}" if count else ""
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        f"The data comes too slowly from its storage. Up to {times(slowdown.gain)} faster without the wait.",
        (
            f"Loading takes {slowdown.in_figures}.",
            line_in_words(loading),
            f"It computes for only {loading.cpu_share:.0%} of that time, and waits for the rest.",
            f"The dataset's folder is on a network or virtual file system ({kind})."
            if kind.startswith(_REMOTE)
            else None,
            loader_in_words(loading),
        ),
        hot.location if hot else loading.place,
        Fix(_first_step(facts, kind) + overlap, edits=more.edits),
    )


def _first_step(facts: Facts, file_system: str) -> str:
    if facts.machine.hosted == "colab":
        return "Copy the data from Drive to /content as one archive, and unpack it there."
    if facts.machine.wsl and file_system in ("9p", "drvfs", "virtiofs"):
        return "WSL reads Windows' drives slowly. Copy the data from /mnt into your Linux home folder."
    if facts.machine.slurm:
        return f"{_LOCAL} On most clusters $TMPDIR or $SLURM_TMPDIR is on the node's own disk."
    return _LOCAL


RULE = Rule("slow-storage", "The data comes too slowly from its storage", DOC, check, ("input-bound", *speed.OUTRANKS))
