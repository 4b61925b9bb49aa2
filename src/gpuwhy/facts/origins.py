"""Where the user sets a value that the job runs with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gpuwhy.location import Location


@dataclass(frozen=True)
class Origin:
    """Two values with equal origins change together."""

    kind: Literal["flag", "key", "config", "variable", "literal"]
    name: str  # `--workers`, `data.num_workers`, `NUM_WORKERS`
    location: Location | None = None  # of a config's entry, or of a literal
