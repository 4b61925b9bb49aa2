"""How ranks and their nodes are named, however many there are."""

from __future__ import annotations

import itertools
import signal
from typing import Iterable

from gpuwhy.facts.ranks import Group

MOST_LISTED = 5


def named(numbers: Iterable[int]) -> str:
    """As in "rank 3", or "ranks 0, 1 and 8-15"."""
    ordered = sorted(numbers)
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    parts = [part for run in runs for part in ([run] if len(run) > 2 else [[number] for number in run])]
    words = [f"{part[0]}-{part[-1]}" if len(part) > 1 else str(part[0]) for part in parts[:MOST_LISTED]]
    words += [f"{sum(map(len, parts[MOST_LISTED:])):,} more"] if parts[MOST_LISTED:] else []
    listed = " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
    return f"rank{'s' * (len(ordered) > 1)} {listed}"


def place(group: Group, numbers: Iterable[int]) -> str:
    wanted = set(numbers)
    hosts = {rank.host for rank in group.ranks if rank.number in wanted}
    if hosts == {""}:  # a trace does not name its node
        return f"of {group.world:,}"
    return f"on node {min(hosts)}" if len(hosts) == 1 else f"on {len(hosts):,} nodes"


def signal_name(number: int) -> str:
    try:
        return "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
