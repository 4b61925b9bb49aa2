import json

import pytest

from support.machines import GPUWHY
from support.schema import validate_output


class Tuned:
    def __init__(self, process):
        assert process.stdout, process.stderr
        self.process, self.report = process, json.loads(process.stdout)
        self.metrics, self.trials, self.verdict = (self.report[name] for name in ("metrics", "trials", "verdict"))
        self.notes = " ".join(self.report["notes"])
        self.added = [row[1:].strip() for row in self.report["patch"].splitlines()[2:] if row.startswith("+")]

    def __repr__(self):
        return self.process.stdout + self.process.stderr


@pytest.fixture
def tune():
    def run(machine, *words, under=(), **options):
        done = machine.run(*under, *GPUWHY, "tune", "--yes", "--format", "json", *words, **options)
        validate_output(done.stdout)
        return Tuned(done)

    return run
