"""Messages about running out of memory or time, and about DataLoader workers that die."""

from __future__ import annotations

import re

from gpuwhy.facts.memory import OutOfMemory
from gpuwhy.parse import oom
from gpuwhy.parse.messages.message import Hit, Meaning, meaning, plain, read_by

_NEXT_MESSAGE = r"outofmemory\.tried|traceback\(most|seedocumentation"
_TRACEBACK = "traceback(most"
_STARTING = r"popen_spawn|popen_forkserver|spawn_main|forkingpickler?\(|w\.start\(\)|reduction\.(?:dump|pickle)"
_CANCELLED = r"dueto(?:preemption|nodefailure|jobrequeue)"


def _gpu_memory(hit: Hit) -> Meaning:
    message = hit.text.text[hit.start : hit.end] + re.split(_NEXT_MESSAGE, hit.after)[0]
    hit.behind(r"allocationondevice\d{1,2}$", 30)
    figures, end = oom.read(hit.text.text[hit.quote_start : hit.start] + message)
    hit.quote_end = max(hit.end, hit.quote_start + end)
    return meaning("gpu-out-of-memory", figures=figures)


def _requested(hit: Hit) -> Meaning:
    """The phrase also serves a message whose first words were cut off, but the CPU's allocator has it too."""
    if not re.match(r"[\d.,]{1,12}(?:[kmgt]ib|bytes[.(]gpu)|morethan1eb", hit.after):
        return None
    return _gpu_memory(hit)


def _no_figures(hit: Hit) -> Meaning:
    """Where the frames show the first use of the GPU, the job's own tensors cannot be what fills it."""
    if re.match(r"\.?(?:triedtoallocate|allocationwas)", hit.after):
        return None
    first_use = re.search(r"mem_get_info|cudamemgetinfo|_cuda_setdevice|_cuda_init|returnt\.to\(", hit.before[-260:])
    return meaning("gpu-out-of-memory", figures=OutOfMemory(at_start=bool(first_use)))


def _allocator(hit: Hit) -> Meaning:
    size = hit.ahead(r"triedtoallocate(\d{1,20})bytes", 70)
    return meaning("host-out-of-memory", by="allocator", requested=int(size[1]) if size else None)


def _numpy(hit: Hit) -> Meaning:
    size = hit.ahead(r"^(\d{1,6}\.?\d{0,2}[kmgt]ib)foranarray")
    return size and meaning("host-out-of-memory", by="allocator", requested=oom.size_of(size[1]))


def _worker_signal(hit: Hit) -> Meaning:
    if hit.ahead("^buserror"):
        return meaning("shm-exhausted")
    if hit.ahead("^(?:segmentationfault|abort|illegalinstruction|floatingpoint)"):
        return meaning("worker-start", reason="crashed")
    return meaning("host-out-of-memory", by="signal", worker=True) if hit.ahead("^killed") else None


def _shared_file(hit: Hit) -> Meaning:
    """Shared tensors live in files named /torch_<pid>_<number>; running out of descriptors is another matter."""
    if re.search("toomanyopenfiles|permissiondenied|nosuchfile", hit.after[:120]):
        return None
    if not hit.behind(r"unableto(?:write|allocate|resize|mmap)[\w()]{0,40}$", 60):
        return None
    hit.ahead(r"nospaceleftondevice", 80)
    return None if "cannotallocatememory" in hit.after[:80] else meaning("shm-exhausted")


def _no_space(hit: Hit) -> Meaning:
    """Locks and shared arrays live in /dev/shm too."""
    return meaning("shm-exhausted") if re.search(r"semlock|/dev/shm|_share_f|_new_shared", hit.before[-160:]) else None


def _bus_error(hit: Hit) -> Meaning:
    around = hit.text.text[max(0, hit.start - 3000) : hit.end + 3000]
    return meaning("shm-exhausted") if re.search(r"dataloader|num_workers|/dev/shm|shm-size", around) else None


def _while_starting(hit: Hit, hints: str) -> bool:
    """Where the message has its whole traceback, the frames decide. Elsewhere these hints nearby must do."""
    before, after = hit.text.text[max(0, hit.start - 8000) : hit.start], hit.text.text[hit.end : hit.end + 3000]
    if after.startswith(_TRACEBACK):  # IPython names the error first
        return bool(re.search(f"{_STARTING}|num_workers", after))
    frames = before.rpartition(_TRACEBACK)[2] if _TRACEBACK in before else ""
    if re.search(r"\.py(?:,line|:)\d", frames) and "..." not in frames:
        return bool(re.search(_STARTING, frames))
    return bool(re.search(f"{_STARTING}|{hints}", before[-3000:] + after))


def _pickle(hit: Hit) -> Meaning:
    """Saving a model fails in the same words. Without frames, only a lambda or local object points at a loader."""
    around = hit.text.text[max(0, hit.start - 5000) : hit.end + 3000]
    bare = re.search("<lambda>|<locals>", hit.after[:120]) and not re.search(r"\.py,line|save|dump", around)
    if not (bare or _while_starting(hit, "multiprocessing/?spawn|dataloader|num_workers")):
        return None
    name = re.match(r"[^'<\n]{0,16}['<](?:function |class ')?([\w.<>]{1,80}?)(?:'| at )", hit.written_after(130))
    return meaning("worker-start", reason="pickle", name=name[1] if name else None)


def _child_died(hit: Hit) -> Meaning:
    """The parent sees only a closed pipe, and the child only that its input ended."""
    return meaning("worker-start", reason="exited") if _while_starting(hit, "num_workers") else None


def _importing_main(hit: Hit) -> Meaning:
    """A worker that failed while it imported the script, unless that was Ctrl-C."""
    rest = hit.text.text[hit.end : hit.end + 8000].partition(_TRACEBACK)[0]
    return None if re.search("(?<!except)keyboardinterrupt", rest) else meaning("worker-start", reason="exited")


def _dll_without_room(hit: Hit) -> Meaning:
    """Python leaves out the error's number here, and Windows words it in the user's language."""
    said = "\u9875\u9762\u6587\u4ef6|\u30da\u30fc\u30b8\u30f3\u30b0"
    said += "|Auslagerungsdatei|de pagina|\u043f\u043e\u0434\u043a\u0430\u0447\u043a\u0438"
    return meaning("worker-start", reason="paging-file") if re.search(said, hit.written_after(100)) else None


def _time_limit(hit: Hit) -> Meaning:
    job = hit.behind(r"(?:job|step)(\d{1,12})", 120)
    return meaning("time-limit", job=job[1] if job else None)


def _killed(hit: Hit) -> Meaning:
    """The shell's own word for a SIGKILL: alone on its line, after a progress bar, or after a process id."""
    before, after = hit.written_before(40), hit.written_after(30)
    if hit.text.original[hit.text.offset(hit.start)] != "K":
        return None
    alone = re.search(r"(?:^|\n|/s\]|/it\])$", before) and re.match(r"\n|$", after)
    return _sigkill(hit) if alone or re.search(r"line \d+: \d+ $", before) else None


def _sigkill(hit: Hit) -> Meaning:
    return None if re.search(_CANCELLED, hit.before + hit.after) else meaning("host-out-of-memory", by="signal")


def _pod(hit: Hit) -> Meaning:
    return None if hit.after.startswith((":false", "=false")) else meaning("host-out-of-memory", by="container")


MESSAGES = (
    *read_by(_requested, "Tried to allocate"),
    *read_by(_gpu_memory, "would exceed allowed memory", "Allocation was preemptively rejected"),
    *read_by(
        _no_figures,
        "CUDA out of memory",
        "CUDA error: out of memory",
        "CUDA driver error: out of memory",
        "cuda runtime error (2) : out of memory",
        "cuda runtime error: out of memory",
        "OutOfMemoryError: Allocation on device",
    ),
    *plain("shm-exhausted", "insufficient shared memory", "workers are out of shared memory"),
    *plain("shm-exhausted", "Error while creating shared memory segment", by="nccl"),
    *plain("shm-exhausted", "posix_fallocate failed: No space left"),
    *read_by(_shared_file, "</torch_"),
    *read_by(_no_space, "No space left on device"),
    *read_by(_bus_error, "Bus error (core dumped)"),
    *read_by(_worker_signal, "is killed by signal:"),
    *plain("worker-start", "start a new process before the current process", reason="main-guard"),
    *plain("worker-start", "in _check_not_importing_main", reason="main-guard"),
    *read_by(_importing_main, "in _fixup_main_from_path"),
    *plain("worker-start", "forgotten to use the proper idiom", reason="main-guard"),
    *plain("worker-start", "Cannot re-initialize CUDA in forked subprocess", reason="cuda-fork"),
    *plain("worker-start", "WinError 1455", "paging file is too small", "error code: <1455>", reason="paging-file"),
    *plain("worker-start", "daemonic processes are not allowed to have children", reason="daemon"),
    *read_by(_pickle, "Can't pickle", "cannot pickle", "Can't get attribute", "Can't get local object"),
    *plain("worker-start", "page file is too small", reason="paging-file"),
    *read_by(_dll_without_room, "DLL load failed"),
    *read_by(
        _child_died,
        "BrokenPipeError",
        "[Errno 32] Broken pipe",
        "EOFError: Ran out of input",
        "pickle data was truncated",
    ),
    *read_by(_child_died, "dump(obj) OSError: [Errno 22]"),
    *plain("worker-start", ") exited unexpectedly", reason="exited"),
    *plain("host-out-of-memory", "oom-kill event", "oom_kill event", "Exceeded job memory limit", by="slurm"),
    *plain("host-out-of-memory", "cgroup out-of-memory handler", "Exceeded step memory limit", by="slurm"),
    *plain("host-out-of-memory", "task 0: Out Of Memory", "State: OUT_OF_MEMORY", by="slurm"),
    *plain("host-out-of-memory", "Memory cgroup out of memory", by="container"),
    *read_by(_pod, "OOMKilled"),
    *plain("host-out-of-memory", "Out of memory: Kill", "invoked oom-killer", by="kernel"),
    *plain(
        "host-out-of-memory", "after using all available RAM", "tried to allocate more memory than is", by="notebook"
    ),
    *read_by(_allocator, "DefaultCPUAllocator:"),
    *read_by(_numpy, "Unable to allocate"),
    *plain("host-out-of-memory", "[Errno 12] Cannot allocate memory", by="allocator"),
    *read_by(_sigkill, "Signal 9 (SIGKILL) received", "<Signals.SIGKILL: 9>", "(exitcode: -9)"),
    *read_by(_sigkill, "terminated with signal SIGKILL", "interrupted by signal 9"),
    *read_by(_killed, "Killed"),
    *read_by(_time_limit, "DUE TO TIME LIMIT"),
    *plain("time-limit", "job killed: walltime", "TERM_RUNLIMIT", "State: TIMEOUT"),
)
