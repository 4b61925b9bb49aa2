"""Remedies for a GPU that waits while the CPU does other work."""

from __future__ import annotations

import re

from gpuwhy import frameworks
from gpuwhy.advice.remedy import Remedy
from gpuwhy.advice.speed.cores import share_of_cores
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Activity, Cost, Job, Switch, Trend
from gpuwhy.report import Edit
from gpuwhy.shell import set_variable, shell_of

_GENERAL = "Do it less often, make it faster, or hand it to another process."
_BY_ACTIVITY: dict[Activity | None, str] = {
    "building": "Make the model and load its weights once, and keep it on the GPU.",
    "emptying": "Remove the call: torch only has to ask for the memory again.",
    "collecting": "Remove the call, or make it less often: only tensors in a reference cycle need it.",
    "saving": frameworks.named(None).saving,
    "logging": "Log less, or less often.",
    "plotting": "Collect the numbers as you go, and draw less often, or at the end.",
    "scoring": "Collect the predictions as you go, and compute the metric less often.",
    "sleeping": "The line only waits. Remove the wait, or let another thread do it.",
    "reading": "Read it once, before the loop, or less often.",
    "torch": "Do this less often, or with tensors on the GPU if they are on the CPU.",
}
FIND_THE_LINE = Remedy("Put `gpuwhy run` before the job's command: it names the line, and what to change.")
_IN_MODEL = "Write this part of the forward pass with torch operations on the GPU, or compute it beforehand."


def for_line(cost: Cost) -> Remedy:
    if cost.phase == "forward" and cost.activity in (None, "torch"):
        return Remedy(_IN_MODEL)
    return Remedy(_BY_ACTIVITY.get(cost.activity, _GENERAL))


def for_step(job: Job, cost: Cost) -> Remedy:
    code = (cost.location and cost.location.code) or ""
    if job.profiled and not cost.location:
        return FIND_THE_LINE
    if cost.activity == "saving" and not re.search("save|dump", code):
        framework = frameworks.named(job.framework)
        return Remedy(framework.saving, alternatives=framework.saving_more)
    if cost.activity == "emptying" and "empty_cache(" in code:
        return Remedy(_BY_ACTIVITY["emptying"], tune_options=())
    return for_line(cost)


def for_request(facts: Facts, cost: Cost) -> Remedy:
    """In a server."""
    if facts.job and facts.job.has_own_code and (not cost.location or cost.location.package):
        return Remedy(
            "That is the server library's own work, outside your handler. Look for an option that turns it off, such "
            "as for logging, analytics or validation."
        )
    if cost.activity in ("building", "emptying", "collecting"):
        return for_line(cost)
    if cost.cpu <= cost.seconds / 2:
        return Remedy("This line mostly waits. Shorten the wait, or let the server take more requests at once.")
    return Remedy(
        "Make this line faster, or run it in a pool of processes.",
        alternatives=("If its result is the same for every request, compute it once, at start-up.",),
    )


def threads_set_by(job: Job) -> Switch | None:
    """The line that chose the number of threads."""
    switches = (job.switches.get(name) for name in ("threads", "OMP_NUM_THREADS"))
    return next((switch for switch in switches if switch and switch.location), None)


def fewer_threads(facts: Facts, job: Job) -> Remedy:
    count, switch, action = int(share_of_cores(job)), threads_set_by(job), "Use no more threads than cores."
    if switch:
        code = "torch.set_num_threads({})" if switch.name == "threads" else 'os.environ["OMP_NUM_THREADS"] = "{}"'
        return Remedy(action, edits=(Edit(switch.location, code.format(count)),), tune_options=())
    names = ["OMP_NUM_THREADS", *({"MKL_NUM_THREADS"} & set(job.switches))]
    commands = tuple(set_variable(name, str(count), shell_of(facts.machine)) for name in names)
    return Remedy(f"{action} Set this before the job starts.", commands=commands, tune_options=())


def stop_other_programs() -> Remedy:
    return Remedy("See what else is running, and stop it or lower its priority.", commands=("top",))


def for_trend(trend: Trend) -> Remedy:
    """For a job that slows down as it runs."""
    ask_gpu = ("nvidia-smi -q -d PERFORMANCE,PIDS",)
    if not trend.gradual and (not trend.grown or trend.grown.kind == "launching"):
        action = (
            "It came in one jump. Unless the job does more from there on, see whether the GPU became hot or shared."
        )
        return Remedy(action, commands=ask_gpu)
    if not trend.grown:
        action = "Unless the inputs are meant to grow, look for a tensor that is extended in every step."
        return Remedy(action, alternatives=(f"See whether the GPU is hot or shared: `{ask_gpu[0]}`.",))
    if trend.grown.phase == "backward":
        return Remedy("The graph is probably growing: detach() whatever is carried from one step to the next.")
    if trend.grown.kind == "loading":
        return Remedy("See whether later samples are larger, or the dataset keeps something that grows.")
    return Remedy("This line goes through something that grows with each step. Keep a running total, or the last few.")
