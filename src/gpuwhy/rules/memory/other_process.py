from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.facts.memory import Memory
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.memory.account import CONTEXT, Account, account_for
from gpuwhy.rules.rule import Rule
from gpuwhy.units import size

DOC = """\
Much of the GPU is held by something other than this job's PyTorch, and the request would have fitted without it.

That is another user, an old notebook kernel, a crashed run, or several ranks placed on one GPU. It can also be \
TensorFlow or JAX in the same process, which take most of a GPU when they start. `nvidia-smi` lists the processes. \
`torch.cuda.empty_cache()` cannot free what others hold."""

_LOOK = (
    "See who holds it. Stop it if it is yours (an old notebook kernel, a crashed run), or choose a free GPU with "
    "CUDA_VISIBLE_DEVICES. If they are this job's own ranks, give each its GPU: torch.cuda.set_device(local_rank)."
)
_SAME_PROCESS = (
    "Look for another library that uses the GPU in this process. TensorFlow and JAX take most of a GPU at start "
    "unless TF_FORCE_GPU_ALLOW_GROWTH=true or XLA_PYTHON_CLIENT_PREALLOCATE=false is set."
)


def _inside(account: Account) -> int:
    """What this process holds beside PyTorch's allocator."""
    return (account.own or 0) - (account.figures.reserved or 0)


def _name(pid: int, memory: Memory, facts: Facts) -> str:
    holder = next((holder for holder in memory.holders if holder.pid == pid and holder.name), None)
    if holder and facts.machine.container and "python" not in (holder.name or ""):
        holder = None  # NVML gives the host's pid, which in here may be some other process's
    return f"process {pid} ({holder.name}, of user {holder.user or 'unknown'})" if holder else f"process {pid}"


def _desktop_advice(facts: Facts) -> str:
    advice = "Close browsers, video calls and games."
    if facts.machine.system == "windows" or facts.machine.wsl:
        move = "in Windows' Settings > System > Display > Graphics, set each to Power saving"
    else:
        move = "with NVIDIA's on-demand mode (on Ubuntu, prime-select on-demand)"
    return f"{advice} On a laptop, move them to the integrated GPU instead: {move}. CUDA still uses this GPU."


def check(facts: Facts) -> Finding | None:
    account = account_for(facts, "oom-other-process")
    if not account:
        return None
    look = Fix(_LOOK, ("nvidia-smi",))
    if account.figures.requested is None:
        sign = "It failed on its first use of the GPU." if account.figures.at_start else "nvidia-smi shows a full GPU."
        summary = "Out of GPU memory, probably because something else has filled the GPU."
        return account.finding("likely", summary, look, sign)
    if _inside(account) > max(CONTEXT, account.elsewhere or 0):
        summary = f"Out of GPU memory: {size(_inside(account))} is held in this process, but not by PyTorch."
        return account.finding("likely", summary, Fix(_SAME_PROCESS, look.commands))
    held = size(account.elsewhere or account.outside or 0)
    memory = facts.job.memory if facts.job else Memory()
    if memory.desktop > max(
        (account.elsewhere or account.outside or 0) / 2, sum(count for _, count in account.strangers)
    ):
        summary = f"Out of GPU memory: the desktop and its programs held {size(memory.desktop)} before the job began."
        return account.finding("likely", summary, Fix(_desktop_advice(facts), look.commands))
    if not account.strangers:
        summary = f"Out of GPU memory: {held} of the GPU is held outside this job's PyTorch."
        return account.finding("measured" if account.elsewhere else "likely", summary, look)
    named = ", ".join(f"{_name(pid, memory, facts)} holds {size(count)}" for pid, count in account.strangers[:4])
    summary = f"Out of GPU memory: other processes hold {held} of the GPU."
    return account.finding("measured", summary, look, f"Of the others, {named}.", pid=account.strangers[0][0])


RULE = Rule("oom-other-process", "Something else holds the GPU's memory", DOC, check)
