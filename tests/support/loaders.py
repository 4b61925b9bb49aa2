"""A library with DataLoader's signature, so that the tracer can be tested without the seconds that torch takes."""

import json
import os
import sys

listeners = []


class DataLoader:
    def __init__(self, *args, **kwargs):
        names = ("dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "num_workers")
        print("loader", json.dumps({"num_workers": 0, **dict(zip(names, args)), **kwargs}, default=repr))  # noqa: B905


def create_loader(dataset, batch_size=1, num_workers=1):
    options = dict(batch_size=batch_size, num_workers=num_workers)  # noqa: C408
    return DataLoader(dataset, **options)


def watch():
    """As the probe does in a job, with the events printed in place of a record."""
    from gpuwhy.probe.imports import Imports
    from gpuwhy.probe.journal import encode
    from gpuwhy.probe.origins.parsers import Parses
    from gpuwhy.probe.origins.watch import Origins
    from gpuwhy.probe.patches import Patches
    from gpuwhy.probe.stacks import Stacks

    class Journal:
        def add(self, event, **fields):
            sys.stdout.write(f"traced {encode(fields).decode()}")

        def guarded(self, part, function):
            return function

    origins = Origins(Journal(), Stacks(lambda *args, **fields: None), Parses(Imports()).done)
    Patches(Journal()).observe(DataLoader, "__init__", before=origins.loader)
    listeners.append(origins)


if os.environ.get("WATCH"):
    watch()
