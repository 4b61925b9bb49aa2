"""Measures the filter for secrets: what it changes in text that holds none, and what it misses.

python benchmarks/secret_filter.py harmless FILE_OR_FOLDER...   every changed line counts as a false alarm
python benchmarks/secret_filter.py labelled FILE                JSON lines, each with `line`, `value` and `kind`
python benchmarks/secret_filter.py random                       tokens with no name and no prefix
"""

import argparse
import collections
import json
import random
import string
import time
from pathlib import Path

from gpuwhy.probe.secrets import Secrets

ALPHABETS = {
    "hexadecimal": "0123456789abcdef",
    "lower case and digits": string.ascii_lowercase + string.digits,
    "letters": string.ascii_letters,
    "letters and digits": string.ascii_letters + string.digits,
    "base64": string.ascii_letters + string.digits + "+/",
}
DRAWS = 2000
SECRETS = Secrets({})


def harmless(paths, show):
    """Python is judged a line at a time, as a record holds it."""
    lines = changed = seconds = 0
    for file in (file for path in paths for file in (sorted(path.rglob("*.py")) if path.is_dir() else [path])):
        rows = [row.strip() for row in file.read_text(errors="replace").split("\n") if row.strip()]
        began = time.process_time()
        shown = list(map(SECRETS.in_code if file.suffix == ".py" else SECRETS.in_text, rows))
        seconds += time.process_time() - began
        differing = [(row, after) for row, after in zip(rows, shown, strict=True) if row != after]
        lines, changed = lines + len(rows), changed + len(differing)
        for row, after in differing if show else ():
            print(f"{row[:220]}  ->  {after[:160]}")
    print(f"{changed:,} of {lines:,} lines changed ({changed / lines:.3%}); {seconds / lines * 1e6:.0f} us a line")


def labelled(paths, show):
    counts = collections.defaultdict(collections.Counter)
    for case in (json.loads(row) for path in paths for row in path.read_text().splitlines()):
        hidden = case["value"] not in SECRETS.in_text(case["line"])
        counts[case["kind"]][hidden] += 1
        if show and not hidden:
            print(f"{case['kind']}: {case['line'][:160]}")
    for kind, count in sorted(counts.items()):
        print(f"{kind}: {count[True]} of {count.total()} hidden")


def drawn(paths, show):
    draw = random.Random(0)
    for name, alphabet in ALPHABETS.items():
        shares = []
        for length in (16, 24, 32, 40, 64):
            tokens = ["".join(draw.choices(alphabet, k=length)) for _ in range(DRAWS)]
            hidden = sum(token not in SECRETS.in_text(f"refused {token} here") for token in tokens)
            shares.append(f"{length}: {hidden / DRAWS:.1%}")
        print(f"{name:<22} {'  '.join(shares)}")


if __name__ == "__main__":
    measures = {"harmless": harmless, "labelled": labelled, "random": drawn}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--show", action="store_true", help="print each false alarm or miss")
    options = parser.parse_args()
    measures[options.measure](options.paths, options.show)
