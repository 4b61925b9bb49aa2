"""What the Python API costs: `import gpuwhy`, and each call in a process that has torch and a model on its GPU.

Run it with the Python of the tests' CUDA environment: `python benchmarks/api.py [--rounds N] [--real-gpu]`.
It exits with 1 when the import misses its target.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.machines import Machine, SimulatedMachine

IMPORT_TARGET = 0.05
IMPORT = "import time; start = time.perf_counter(); import gpuwhy; print(time.perf_counter() - start)"
CALLS = """
import gc, json, sys, timeit, gpuwhy, torch, torchvision

def timed(call):
    return timeit.repeat(call, gc.enable, number=1, repeat=int(sys.argv[1]) + 1)[1:]

def block():
    with gpuwhy.observe(show=False):
        pass

seconds = {"use_gpu": timed(lambda: gpuwhy.use_gpu(0))}
model = torchvision.models.resnet50().cuda()
loss = model(torch.zeros(8, 3, 224, 224, device="cuda")).sum()
seconds["an empty observe block"] = timed(block)
seconds["memory"] = timed(lambda: gpuwhy.memory(show=False))
seconds["free_memory"] = timed(lambda: gpuwhy.free_memory(show=False))
print(json.dumps(seconds))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=7, help="after one that only fills the caches")
    parser.add_argument("--real-gpu", action="store_true", help="time the calls on this machine's own first GPU")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        machine = (Machine if options.real_gpu else SimulatedMachine)(folder)
        machine.env.pop("PYTHONDONTWRITEBYTECODE", None)
        imports = [float(machine.run("python", "-c", IMPORT, check=True).stdout) for _ in range(options.rounds + 1)]
        calls = json.loads(machine.run("python", "-c", CALLS, options.rounds, check=True).stdout)
    for name, seconds in {"import gpuwhy": imports[1:], **calls}.items():
        low, middle, high = (1000 * pick(seconds) for pick in (min, statistics.median, max))
        print(f"{name:<24} {middle:7.1f} ms ({low:.1f} to {high:.1f})")
    return int(statistics.median(imports[1:]) > IMPORT_TARGET)


if __name__ == "__main__":
    sys.exit(main())
