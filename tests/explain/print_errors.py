"""Makes the real torch fail in each way on a GPU of 2 GiB, and prints the tracebacks as JSON."""

import io
import json
import subprocess
import sys
import traceback

import torch

MIB = 1 << 20


def take(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8, device="cuda")


def workload():
    return [take(256) for _ in range(20)]


def huge():
    return take(200_000)


def fragmentation():
    take(1400)  # leaves one cached segment, which the next blocks split
    kept = [take(100) for _ in range(14)][::2]
    return kept, take(600)


def other_process():
    code = (
        "import ctypes; cuda = ctypes.CDLL(None); "
        "print(cuda.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(1200 << 20)), flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        try:
            return take(800)
        finally:
            other.communicate(b"\n")


def input_on_cpu():
    return torch.nn.Linear(2, 2).cuda()(torch.ones(1, 2))


def weights_on_cpu():
    return torch.nn.Conv2d(1, 1, 1)(torch.ones(1, 1, 2, 2).cuda())


def to_numpy():
    return take(1).numpy()


def ordinal():
    return torch.ones(1, device="cuda:3")


def checkpoint():
    saved = io.BytesIO()
    torch.save(take(1), saved)
    return torch.load(io.BytesIO(saved.getvalue()), map_location="cuda:1")


class OnGpu(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return take(1)


def forked_worker():
    return list(torch.utils.data.DataLoader(OnGpu(), num_workers=1, multiprocessing_context="fork"))


def unpicklable():
    return list(
        torch.utils.data.DataLoader([1], num_workers=1, multiprocessing_context="spawn", collate_fn=lambda x: x)
    )


printed = {}
for name in sys.argv[1:]:
    try:
        globals()[name]()
    except Exception:
        printed[name] = traceback.format_exc()
    torch.cuda.empty_cache()
print(json.dumps(printed))
