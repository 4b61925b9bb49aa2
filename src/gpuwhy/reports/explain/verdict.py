"""The first sentence about a text, and, where the text is not enough, the one command that would settle it."""

from __future__ import annotations

from statistics import fmean
from typing import NamedTuple, Sequence

from gpuwhy.derive.build import build_of, torch_of
from gpuwhy.derive.compatibility import surely_served
from gpuwhy.derive.gpus import cuda_failed, cuda_started, other_backend, shows_cuda_build
from gpuwhy.facts import Facts
from gpuwhy.knowledge import drivers
from gpuwhy.parse import packages
from gpuwhy.parse.alarms import Alarm
from gpuwhy.parse.context import Context
from gpuwhy.parse.paste import Paste
from gpuwhy.parse.squeezed import shortened
from gpuwhy.probe.secrets import Secrets
from gpuwhy.report import Finding, Status
from gpuwhy.rules import GROUPS, RULES
from gpuwhy.rules.machine.scheduler_no_gpu import REQUESTS

COLLECT_ENV = "python -m torch.utils.collect_env"
RUN = "gpuwhy run -- python train.py"
BUSY = 0.7
MIN_SAMPLES = 5
JOB_MEMORY = 3 << 30  # more than a desktop holds
MAX_QUOTED = 200

_SETTLED_BY = {
    "Machine": "gpuwhy check",
    "Install": COLLECT_ENV,
    "Launch": "gpuwhy check",
    "Placement": "gpuwhy check",
    "Input": RUN,
}
# Findings whose own summary is the verdict: their rule's title is too wide for what a text shows.
_SAID_BY_SUMMARY = ("job-crashed", "runtime-library-missing", "shm-too-small")
# Errors that no finding covers: how they begin, what is likely, and what to run.
_VAGUE = (
    (
        r"mismatches the version that was used to compile pytorch",
        "An extension cannot be compiled, because the CUDA Toolkit (nvcc) has another major version than PyTorch's "
        "CUDA. Install a toolkit of PyTorch's version, or a ready-built wheel of the extension.",
        "The output of `gpuwhy check`, run where the job runs, shows both versions.",
    ),
    (
        r"invalid value for --gpu-architecture|unsupported gpu architecture",
        "A kernel cannot be compiled for this GPU, most likely because the GPU is newer than the CUDA of PyTorch or "
        "of the toolkit (nvcc).",
        f"The output of `{COLLECT_ENV}` shows the GPU and both versions.",
    ),
    (
        r"only dense cpu tensors can be pinned",
        "The dataset or collate_fn returns tensors that are already on the GPU, and pin_memory=True cannot pin those.",
        "Keep them on the CPU, and move each batch in the training loop.",
    ),
    (
        r"device-side assert(?!ions)",  # torch adds a line about "device-side assertions" to every CUDA error
        "A kernel failed, most likely on an index out of range, such as a label or a token id. The traceback may show "
        "a later line than the guilty one.",
        "Run the same batch on the CPU, whose error names the index and the line.",
    ),
    (
        r"illegal memory access",
        "A kernel touched memory that is not its own. An index out of range does that, and so does a faulty extension, "
        "library or GPU. The traceback may show a later line than the guilty one.",
        "Run once with CUDA_LAUNCH_BLOCKING=1, which stops at the kernel that fails.",
    ),
    (
        r"hip error: invalid device function|hiperrornobinaryforgpu",
        "Most likely this ROCm build, or an extension, has no code for this AMD GPU's architecture.",
        f"The output of `{COLLECT_ENV}` shows the GPU and the build.",
    ),
    (
        r"collective operation timeout",
        "A rank waited in vain for the others. One of them died, is slow or called another collective, or the link "
        "between them fails.",
        "Look for the first error in every rank's log, and run again with NCCL_DEBUG=INFO.",
    ),
    (
        r"cublas_status_(?:alloc_failed|not_initialized)|cudnn_status_(?:alloc_failed|not_initialized|internal_error)"
        r"|unable to find a valid cudnn algorithm",
        "A CUDA library failed without a reason. Most likely the GPU's memory is full, or an earlier kernel met an "
        "index out of range.",
        "The output of `nvidia-smi`, taken while the job runs, would show whether the memory is full.",
    ),
)


class Answer(NamedTuple):
    status: Status
    verdict: str
    unknown: str | None = None


def group_of(finding: Finding) -> str:
    return next(name for name, rules in GROUPS.items() if RULES[finding.id] in rules)


def for_cause(finding: Finding, context: Context) -> Answer:
    title = RULES[finding.id].title
    maybe_not_torch = context.runtime or (finding.id == "library-conflict" and finding.confidence == "likely")
    if not title or finding.id in _SAID_BY_SUMMARY or (maybe_not_torch and "PyTorch" in title):
        title = finding.summary.rstrip(".")
    if finding.confidence == "measured":
        return Answer("problem", f"{title}.")
    command = _SETTLED_BY.get(group_of(finding))  # the other groups' fixes begin with the command that confirms them
    command = command and ("nvidia-smi" if context.runtime else command)
    return Answer("problem", f"Likely: {title}.", command and f"whether this is the cause. {_settles(command)}")


def without_cause(facts: Facts, paste: Paste, alarm: Alarm | None) -> Answer:
    answer = trouble(facts, paste, alarm) or speed_of(facts) or _sound(facts) or _too_little(facts, paste)
    return (doubted(paste, alarm) or answer) if answer.status == "healthy" else answer


def left_over(problems: Sequence[Finding], alarm: Alarm | None) -> str | None:
    """Neither a warning nor the bare fact of a crash accounts for a failure in the same text."""
    explained = any(finding.severity == "error" and finding.id != "job-crashed" for finding in problems)
    if not (problems and alarm and alarm.failure) or explained:
        return None
    if any(line in alarm.line or alarm.line in line for finding in problems for line in finding.evidence):
        return None
    return f"what lies behind {quoting(alarm.line)}"


def quoting(line: str) -> str:
    """The end of a sentence. Secrets go first, since a cut may part one from its name."""
    return f'"{shortened(Secrets({}).in_text(line), MAX_QUOTED).rstrip(".")}".'


def doubted(paste: Paste, alarm: Alarm | None) -> Answer | None:
    """What works in one part of a text does not vouch for the rest."""
    if alarm:
        verdict = f"Part of the text shows a working set-up, but gpuwhy cannot account for {quoting(alarm.line)}"
        return open_question(verdict, "whether that is a fault", RUN, settles=False)
    if len(packages.torch_builds(paste)) > 1:
        verdict = "The text shows more than one build of PyTorch, and not which of them the job uses."
        return open_question(verdict, "whether that one can use a GPU", COLLECT_ENV)
    return None


def _settles(command: str, surely: bool = True) -> str:
    own = ", with the job's own command after the dashes," if command == RUN else ", run where the job runs,"
    return f"The output of `{command}`{own} would {'settle it' if surely else 'tell more'}."


def open_question(verdict: str, question: str, command: str, settles: bool = True) -> Answer:
    return Answer("unknown", verdict, f"{question}. {_settles(command, settles)}")


def trouble(facts: Facts, paste: Paste, alarm: Alarm | None) -> Answer | None:
    return known(facts, paste) or _placed(facts) or _not_understood(facts, alarm) or _unasked(facts)


def known(facts: Facts, paste: Paste) -> Answer | None:
    """A failure that is understood in part."""
    if facts.symptom("no-kernel-image") and surely_served(facts):
        verdict = (
            "This PyTorch has code for the GPU, so most likely an extension such as mmcv or xformers has none. "
            "Install or compile that package again, on this machine."
        )
        return open_question(verdict, "whether PyTorch's own kernels run", "gpuwhy check")
    if facts.symptom("no-kernel-image", "unsupported-architecture"):
        verdict = (
            "PyTorch, or an extension, has no code for this GPU: most likely the GPU is too new or too old for it."
        )
        return open_question(verdict, "which GPU, and which build", COLLECT_ENV)
    if cuda_failed(facts) and not other_backend(facts):
        return _no_cuda(facts)
    for pattern, verdict, step in _VAGUE:
        if paste.find(pattern):
            return Answer("unknown", verdict, f"the details. {step}")
    return None


def _placed(facts: Facts) -> Answer | None:
    if facts.symptom("on-cpu"):
        verdict = "The job runs on the CPU. Most likely PyTorch sees no GPU; otherwise the job was told to use the CPU."
        return open_question(verdict, "whether PyTorch can use a GPU", COLLECT_ENV)
    if facts.symptom("data-parallel"):
        verdict = "The job runs on several GPUs through DataParallel. That is no error, if it was meant."
        return open_question(verdict, "whether a framework chose that by itself", RUN)
    return None


def _not_understood(facts: Facts, alarm: Alarm | None) -> Answer | None:
    line = alarm.line if alarm and alarm.failure else facts.symptoms[0].quote if facts.symptoms else None
    if not line:
        return None
    verdict = f"This looks like a failure, and gpuwhy cannot tell its cause: {quoting(line)}"
    return open_question(verdict, "whether the GPU or its set-up has a part in it", "gpuwhy check", settles=False)


def _unasked(facts: Facts) -> Answer | None:
    slurm = facts.machine.slurm
    if slurm and slurm.gpus_granted == 0 and not cuda_started(facts):
        request = REQUESTS.get(slurm.program, "`#SBATCH --gres=gpu:1`")
        verdict = f"This job asks {slurm.program} for no GPU, so it will most likely get none: add {request}."
        return open_question(verdict, "whether this cluster hands out GPUs unasked", "nvidia-smi -L")
    return None


def _no_cuda(facts: Facts) -> Answer:
    opening = "PyTorch sees no GPU, and the text does not show why."
    if torch_of(facts).cuda_available:
        likely = "It sees one elsewhere, so most likely the job sets CUDA_VISIBLE_DEVICES to a GPU that is not there."
        return open_question(f"{opening} {likely}", "which value the job sees", RUN)
    if build_of(facts).kind is None and shows_cuda_build(facts):
        likely = "The build has CUDA, so most likely CUDA_VISIBLE_DEVICES hides the GPU, or none was handed over."
        return open_question(f"{opening} {likely}", "which link is broken", "gpuwhy check")
    if build_of(facts).kind is None:
        likely = "The commonest cause is a CPU-only build of PyTorch."
        return open_question(f"{opening} {likely}", "which build and which driver are installed", COLLECT_ENV)
    if not (facts.machine.driver.version or facts.machine.driver.cuda):
        likely = "The build has CUDA, so most likely the driver is missing or too old."
        return open_question(f"{opening} {likely}", "which driver is installed", "nvidia-smi")
    likely = "The build and the driver fit, so most likely CUDA_VISIBLE_DEVICES hides the GPU, or CUDA fails to start."
    return open_question(f"{opening} {likely}", "what CUDA says as it starts", "gpuwhy check")


def speed_of(facts: Facts) -> Answer | None:
    steps = facts.logs.steps
    if steps and not steps.steady:
        verdict = "The log shows only an epoch's first steps, whose wait for data includes the start of the workers."
        return open_question(verdict, "how long a steady step waits", RUN)
    if steps:
        verdict = f"This log shows no fault: loading data takes {steps.data_share:.0%} of a step."
        return Answer("healthy", verdict, f"whether the GPU is busy for the rest of it. {_settles(RUN)}")
    traces = [trace for trace in facts.logs.traces if trace.busy]
    used = [trace.working for trace in traces if trace.working]
    busy = fmean(map(fmean, used)) if used else 0.0
    if busy >= BUSY:
        return Answer("healthy", f"Nothing is wrong in this output: the GPU is in use, and {busy:.0%} busy.")
    if any(len(trace.busy) >= MIN_SAMPLES for trace in traces):
        state = f"{busy:.0%} busy: most likely it waits for the CPU" if used else "idle throughout"
        return open_question(f"In these samples the GPU is {state}.", "what the job does meanwhile", RUN)
    return None


def _sound(facts: Facts) -> Answer | None:
    build, driver, accelerate = build_of(facts), facts.machine.driver, facts.launch.accelerate
    speed = f"whether a job uses it, and how well. {_settles(RUN)}"
    if cuda_started(facts) or other_backend(facts):
        return Answer("healthy", "Nothing is wrong in this text: PyTorch sees the GPU.", speed)
    if build.cuda and drivers.supports(driver, build.cuda, facts.machine):
        rest = f"whether PyTorch reaches the GPU. {_settles('gpuwhy check')}"
        return Answer("healthy", f"Nothing is wrong in this text: {build} fits the driver.", rest)
    if accelerate:
        rest = f"whether PyTorch reaches a GPU. {_settles('gpuwhy check')}"
        return Answer("healthy", "Nothing in these settings of Accelerate keeps the job off the GPU.", rest)
    return None


def _too_little(facts: Facts, paste: Paste) -> Answer:
    question = "whether PyTorch can use a GPU"
    if any((gpu.memory_used_bytes or 0) > JOB_MEMORY for gpu in facts.machine.nvidia):
        verdict = (
            "Something holds memory on the GPU, and left it mostly idle at that moment. One reading is too little."
        )
        return open_question(verdict, "whether the job keeps the GPU waiting", RUN)
    if paste.has("does not have many workers"):
        verdict = "Lightning prints this warning for any loader with few workers, whether or not the GPU waits for it."
        return open_question(verdict, "whether the job keeps the GPU waiting", RUN)
    if facts.machine.driver.version and facts.logs.traces:
        verdict = "The driver works. One reading of nvidia-smi says nothing about PyTorch, and too little about speed."
        return open_question(verdict, question, COLLECT_ENV)
    if torch_of(facts).version or facts.machine.gpus or facts.machine.driver.version or facts.launch.variables:
        return open_question(
            "The text shows too little to name a fault, or to say that all is well.", question, COLLECT_ENV
        )
    verdict = "Nothing in this text was recognised." if paste.text else "The text is empty."
    return open_question(
        f"{verdict} gpuwhy reads errors, training logs and the output of tools such as nvidia-smi.",
        question,
        COLLECT_ENV,
    )
