"""What each of Linux's barriers adds to reading files, and to passing batches from a loader's workers.

    python benchmarks/barrier.py

The barriers take turns. Each figure is the least of its rounds, since other programs only ever add to it.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

FILES, FILE_BYTES, LARGE_BYTES, BATCHES, ROUNDS = 5000, 30_000, 500 << 20, 500, 5


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def job():
    import torch

    def read(path):
        with open(path, "rb", buffering=0) as file:
            while file.read(1 << 20):
                pass

    def read_all():
        for number in range(FILES):
            read(f"data/{number}")

    found = {f"a 30 kB file, {when} (us)": seconds(read_all) / FILES * 1e6 for when in ("at first", "again")}
    found["a 500 MiB file (ms)"] = seconds(lambda: read("data/large")) * 1e3
    rows = torch.utils.data.TensorDataset(torch.zeros(BATCHES, 8), torch.zeros(BATCHES))
    loader = torch.utils.data.DataLoader(rows, num_workers=2)
    found["a batch of two tensors from a worker (us)"] = seconds(lambda: sum(1 for _ in loader)) / BATCHES * 1e6
    print(json.dumps(found))


def main():
    from gpuwhy.tune.barrier import base, choice

    with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as scratch:
        Path(project, "data").mkdir()
        for name, size in {**dict.fromkeys(map(str, range(FILES)), FILE_BYTES), "large": LARGE_BYTES}.items():
            Path(project, "data", name).write_bytes(bytes(size))
        terms, rounds = base.Terms(project, [], [], [], network=False), {}
        for _ in range(ROUNDS):
            for name, kind in choice.barriers(terms).items():
                record = tempfile.mkdtemp(dir=scratch)
                barrier = kind(terms, record, scratch, 0)
                code = barrier.start([sys.executable, os.path.abspath(__file__), "job"], dict(os.environ)).wait()
                barrier.finish(started_up=False)
                output = Path(record, base.OUTPUT_FILE).read_text()
                if code:
                    raise SystemExit(f"{name}: {output}")
                rounds.setdefault(name, []).append(json.loads(output.splitlines()[-1]))
    for what in rounds[choice.NONE][0]:
        print(f"{what:45}", *(f"{name} {min(one[what] for one in found):7.1f} " for name, found in rounds.items()))


if __name__ == "__main__":
    job() if sys.argv[1:] == ["job"] else main()
