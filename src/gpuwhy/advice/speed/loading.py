"""Remedies for a GPU that waits for data."""

from __future__ import annotations

from gpuwhy.advice.remedy import Remedy


def unmeasured(option: str = "the DataLoader's num_workers") -> Remedy:
    """For a job whose loader was not seen from inside."""
    return Remedy(
        f"If CPU cores are idle, raise {option}.",
        alternatives=(
            "If every core is busy, make each sample cheaper: decode, resize or tokenize it once, beforehand.",
            "If the data is on a network or a spinning disk, copy it to a local SSD.",
        ),
    )
