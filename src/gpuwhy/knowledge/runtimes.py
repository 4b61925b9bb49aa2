"""The programs that use a GPU: how each one's output is known, what to ask its users for, and some of its messages."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple, Sequence

from gpuwhy.knowledge import table

PYTORCH = "PyTorch"


class Runtime(NamedTuple):
    """`data/runtimes.json` describes the fields. The defaults serve a package of which only the name is known."""

    name: str
    packages: Sequence[str] = ()
    marks: Sequence[str] = ()
    mentions: Sequence[str] = ()
    chatter: Sequence[str] = ()
    holds: Sequence[str] = ()
    ask: str = "nvidia-smi"
    libraries: str = (
        "Install its build for the CUDA version that is on this machine, or the CUDA libraries that it names."
    )
    memory: str = "Use a smaller model, batch or input."


class Sign(NamedTuple):
    runtime: str
    sign: str
    means: str


@lru_cache(maxsize=None)
def runtimes() -> dict[str, Runtime]:
    rows = table("runtimes")["runtimes"]
    return {row["name"]: Runtime(**{key: row[key] for key in row if key != "sources"}) for row in rows}


def named(name: str) -> Runtime:
    return runtimes().get(name) or Runtime(name)


def signs_of(name: str) -> list[Sign]:
    """In the file's order, which puts a cause before the messages that follow from it."""
    rows = table("runtimes")["messages"]
    return [Sign(name, sign, row["means"]) for row in rows if name in row["runtimes"] for sign in row["signs"]]
