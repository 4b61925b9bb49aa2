"""Whatever has become of a record, `show` and `compare` give a report or say it is damaged. The cases are seeded."""

import contextlib
import io
import json
import random
import shutil
from pathlib import Path

import pytest

from gpuwhy import cli, render
from support.catalogue import JOBS
from support.machines import SimulatedMachine
from support.runs import RECORDS, watch
from support.stress import BREADTH

pytestmark = pytest.mark.simulated

CASES = 80 * BREADTH
CLEARS_SCREEN = "\x1b[2J"
NUMBERS = [True, 0, -1, 7, 0.5, 1e308, 10**30, float("nan"), float("inf")]
VALUES = [*NUMBERS, None, "", "text", f"{CLEARS_SCREEN}\ud800", [], [[]], [1], ["text"], {}, {"is": ["Machine"]}]
FILES = [b"", bytes(4096), b"[" * 100_000 + b"\n{}", b"<html>\n</html>\n", b'{"event": 1}\n[1]\n"x"\n', b"\xff\xfe{"]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """The stored ones, and one with workers and an error. A fresh one differs in each run, and so would the cases."""
    stored = [*sorted(RECORDS.glob("*/")), Path(__file__).with_name("out-of-memory")]
    if BREADTH == 1:
        return stored
    machine = SimulatedMachine(tmp_path_factory.mktemp("records"))
    failing = "import portable, torch; portable.train('cuda', 1, batches=14); torch.empty(1 << 40, device='cuda')"
    fresh = watch(machine, "python", "-c", failing, env={"PYTHONPATH": str(JOBS)}, code=1)
    return [*stored, Path(fresh.metrics["record"])]


def cut_lost_shuffled_or_replaced(file, chance):
    content = file.read_bytes()
    lines = content.splitlines(keepends=True)
    cut, line = chance.randrange(len(content)), chance.randrange(len(lines))
    neighbour = chance.choice(sorted(file.parent.glob("*.json*"))).read_bytes()
    without_a_line, shuffled = b"".join(lines[:line] + lines[line + 1 :]), b"".join(chance.sample(lines, len(lines)))
    left = [None, content[:cut], content[cut:], content * 2, without_a_line, shuffled, neighbour, chance.choice(FILES)]
    chosen = chance.choice(left)
    file.unlink() if chosen is None else file.write_bytes(chosen)


def one_value_foreign(file, chance):
    """Rare kinds of event are chosen as often as common ones."""
    events = [json.loads(line) for line in file.read_text().splitlines()]
    kinds = [event.get("event") if isinstance(event, dict) else None for event in events]
    kind = chance.choice(list(dict.fromkeys(kinds)))
    index = chance.choice([index for index, other in enumerate(kinds) if other == kind])
    events[index] = swapped(events[index], chance)
    file.write_text("".join(f"{json.dumps(event)}\n" for event in events))


def swapped(value, chance):
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = swapped(value[key], chance)
    return value


def check(*arguments):
    out, said = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(said):
        code = cli.main([str(argument) for argument in arguments])
    report, sentence = (stream.buffer.getvalue().decode() for stream in (out, said))
    assert sentence.count("\n") == 1 if code == 2 else report and not sentence
    assert "bug in gpuwhy" not in sentence
    assert CLEARS_SCREEN not in report + sentence
    if code != 2 and arguments[-1] == "json":
        json.loads(report, parse_constant=pytest.fail)


@pytest.mark.parametrize("spoil", [cut_lost_shuffled_or_replaced, one_value_foreign])
def test_a_spoilt_record(records, tmp_path, subtests, spoil):
    for seed in range(CASES):
        chance = random.Random(seed)
        original = chance.choice(records)
        folder = Path(shutil.copytree(original, tmp_path / str(seed) / "record"))
        files = sorted(folder.glob("*.json*"))
        spoil(chance.choices(files, [1 + 4 * file.name.startswith("process") for file in files])[0], chance)
        with subtests.test(seed=seed):
            for name in render.FORMATS:
                check("show", folder, "--format", name)
            check("compare", original, folder, "--format", "json")
