"""The CPU time and peak memory of `gpuwhy explain` on traces, beside HolisticTraceAnalysis on the same file.

python benchmarks/traces.py [TRACE ...] [--megabytes 56 ...] [--peer PYTHON]

With no trace, it writes one of each size. The peer is a Python that has HolisticTraceAnalysis; it loads the trace and
computes the temporal and the kernel breakdown.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.traces import write_long

PEER = """
import os, sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_files={0: sys.argv[1]}, trace_dir=os.path.dirname(sys.argv[1]))
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
"""


def measured(*command):
    """CPU seconds and megabytes, or None if it failed."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return None if status else (usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)


def compare(path, peer):
    ours = measured(sys.executable, "-m", "gpuwhy", "explain", str(path))
    if not ours:
        sys.exit(f"gpuwhy could not explain {path}")
    line = f"{path.name}: {ours[0]:.2f} s, {ours[1]:.0f} MB"
    theirs = peer and measured(peer, "-c", PEER, str(path.resolve()))
    if theirs:
        ratios = f"{theirs[0] / ours[0]:.1f}x the time, {theirs[1] / ours[1]:.1f}x the memory"
        line += f"; HolisticTraceAnalysis {theirs[0]:.2f} s, {theirs[1]:.0f} MB: {ratios}"
    print(line + "; HolisticTraceAnalysis failed" * bool(peer and not theirs), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--megabytes", nargs="+", type=int, default=[56])
    parser.add_argument("--peer", metavar="PYTHON")
    options = parser.parse_args()
    for path in options.traces:
        compare(path, options.peer)
    for size in () if options.traces else options.megabytes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{size}-MB.json")
            write_long(path, size * 1_000_000)
            compare(path, options.peer)


if __name__ == "__main__":
    main()
