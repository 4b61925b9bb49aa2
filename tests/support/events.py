"""Events of a record with ordinary values, for tests that care about a few of their fields."""

from msgspec import structs

from gpuwhy.record import events, reader
from support.runs import FORMAT_1


def recorded(kind, **changes):
    """The first of its kind in the stored record's process."""
    return structs.replace(reader.read(FORMAT_1).processes[0].all(kind)[0], **changes)


def interval(**changes):
    return recorded(events.Interval, **changes)
