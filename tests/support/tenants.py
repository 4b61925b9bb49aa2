"""Small processes that use a GPU without the cost of importing torch."""

import contextlib
import subprocess
import sys

import psutil

# Prints the name of each GPU that CUDA shows it, in CUDA's order.
NAMES = """
import ctypes
cuda, count, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(99)
cuda.cuInit(0), cuda.cuDeviceGetCount(ctypes.byref(count))
print([cuda.cuDeviceGetName(name, 99, n) or name.value.decode().split()[-1] for n in range(count.value)], flush=True)
"""
# Takes memory, then works and rests in turn until its input ends. Arguments: MiB, seconds of work, seconds of rest.
TENANT = """
import ctypes, sys, threading, time
mebibytes, work, rest = map(float, sys.argv[1:4])
simulator, pointer = ctypes.CDLL(None), ctypes.c_void_p()
assert simulator.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(int(mebibytes) << 20)) == 0
waiting = threading.Thread(target=sys.stdin.read)
waiting.start(), print(flush=True)
while work and waiting.is_alive():
    simulator.sim_run_for(None, ctypes.c_int64(int(work * 1e9)))
    simulator.cudaDeviceSynchronize()
    time.sleep(rest)
"""


@contextlib.contextmanager
def running(machine, *command, **options):
    """A process, from its first line of output. Afterwards it is ended, with all that it has started."""
    with machine.start(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
                    child.kill()
            process.kill()


def working(machine, work=0.05, rest=0.0, index=0, mebibytes=600, name="tenant.py"):
    """A script that keeps nvidia-smi's GPU `index` of a simulated machine busy for `work` seconds at a time."""
    (machine.folder / name).write_text(TENANT)
    env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": str(index)}
    return running(machine, sys.executable, name, mebibytes, work, rest, env=env)


def holding(machine, index, mebibytes):
    """A process with this much on that GPU, which does no work."""
    return working(machine, 0, index=index, mebibytes=mebibytes)
