from __future__ import annotations

from gpuwhy.advice.speed import gains
from gpuwhy.advice.speed.data_wait import loading_of
from gpuwhy.advice.speed.loading import for_storage
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules import speed
from gpuwhy.rules.input.input_bound import line_in_words, loader_in_words
from gpuwhy.rules.rule import Rule

DOC = """\
The GPU waits for data, and the code that loads it is not computing but waiting on a line that reads. That is a slow
disk, a network folder, or a mounted drive such as Google Drive.

Copy the data to a local SSD first, pack many small files into a few large ones, or shrink it until RAM can cache it.
More workers overlap the waits on a network, and do little for a spinning disk."""

_REMOTE = ("nfs", "cifs", "smb", "fuse", "lustre", "gpfs", "ceph", "beegfs")


def check(facts: Facts) -> Finding | None:
    loading = loading_of(facts.job)
    if not loading or not loading.is_storage or loading.slowdown.gain < gains.MIN_GAIN or loading.slowdown.idle <= 0:
        return None
    slowdown, loader, hot = loading.slowdown, loading.loader, loading.hot
    kind = (loader and loader.file_system) or ""
    remote = f"The dataset's folder is on a network or virtual file system ({kind})."
    return speed.finding(
        RULE.id,
        facts,
        slowdown,
        speed.bottleneck("Reading from storage", slowdown),
        (
            remote if kind.startswith(_REMOTE) else None,
            f"Loading computes for only {loading.cpu_share:.0%} of its time, and waits for the rest.",
            line_in_words(loading),
            loader_in_words(loading),
        ),
        hot.location if hot else loading.place,
        for_storage(facts, loading),
        key_evidence=1,
    )


RULE = Rule("slow-storage", "The data comes too slowly from its storage", DOC, check, ("input-bound", *speed.OUTRANKS))
