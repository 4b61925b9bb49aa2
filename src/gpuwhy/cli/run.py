from __future__ import annotations

import argparse
import os
import sys
from typing import TYPE_CHECKING, Callable, Iterable, Sequence

from gpuwhy.cli import output, values
from gpuwhy.errors import GpuwhyError, as_a_bug

if TYPE_CHECKING:
    from gpuwhy.record.writer import Writer
    from gpuwhy.tune.settings import Setting

SUMMARY = "run a job unchanged, and say what it did with the GPU"
EXAMPLES = (
    "gpuwhy run train.py --epochs 3",
    "gpuwhy run --gpu free train.py",
    "gpuwhy run --set num_workers=4 --set persistent_workers=true train.py",
    "gpuwhy run --steps 200 -- accelerate launch train.py",
    "gpuwhy run --format json -o report.json -- bash train.sh",
)


def add_gpu_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gpu", metavar="SPEC", help="use only this GPU: nvidia-smi's index, a list, a UUID, a name, free or free:N"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_gpu_argument(parser)
    parser.add_argument("--steps", type=values.whole, metavar="N", help="stop the job after N batches")
    parser.add_argument(
        "--profile", action="store_true", help="also time the GPU's operators in one step, as --steps does in its last"
    )
    parser.add_argument(
        "--hang-after", type=values.whole, metavar="SECONDS", help="call so long a standstill a hang (default: 30)"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="run with this changed, and no edit: num_workers=4, threads=2, debug=off...; may be repeated",
    )
    parser.add_argument("--record", metavar="DIR", help="keep the run's record in DIR (default: gpuwhy's state folder)")
    output.add_arguments(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a script, or -- and any command")


def main(options: argparse.Namespace) -> int:
    command, settings = command_of(options, "run"), []
    if options.set:
        from gpuwhy.tune.settings import parse

        settings = parse(options.set)
    return run(command, options, settings=settings, gpus=choose_gpu(options))


def choose_gpu(options: argparse.Namespace) -> str | None:
    """Return a spec that names the same GPUs again, which `free` would not."""
    if options.gpu is None:
        return None
    from gpuwhy.actions.choose import choose_for_job

    choice = choose_for_job(options.gpu)
    output.say(str(choice))
    return ",".join(str(slot.gpu.uuid if slot.gpu.index is None else slot.gpu.index) for slot in choice.slots)


def command_of(options: argparse.Namespace, name: str) -> list[str]:
    from gpuwhy.runner.command import resolve

    words = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not words:
        raise GpuwhyError(f"{name} needs a command, as in: gpuwhy {name} train.py")
    output.refuse_to_overwrite(words, options)
    return resolve(words)


def run(
    command: Sequence[str],
    options: argparse.Namespace,
    notes: Sequence[str] = (),
    settings: Sequence[Setting] = (),
    gpus: str | None = None,
) -> int:
    """Whatever goes wrong with the report, the exit code is the job's."""
    from gpuwhy.record.writer import open_record
    from gpuwhy.runner import job, signals
    from gpuwhy.shell import quote_here

    writer, trouble = open_record(options.record, command, os.environ)
    if trouble:
        output.say(trouble)
    elif writer and "SLURM_JOB_ID" in os.environ:  # the job may be killed with gpuwhy, leaving only this
        show = f"gpuwhy show {quote_here(str(writer.folder))}"
        output.say(f"recording to {writer.folder}. To read it at any time: {show}")
    if writer and gpus:
        writer.add("chosen", cards=gpus)
    account = _carry(settings, writer) if settings else tuple
    outcome = job.run(
        command, writer, options.steps, getattr(options, "hang_after", None), getattr(options, "profile", False)
    )
    if writer:
        report(writer, options, (*notes, *account()))
    if outcome.stopped:
        return 0
    if outcome.code < 0:
        signals.die_of(-outcome.code)
    return outcome.code - (outcome.code >> 31 << 32)  # Windows' codes are unsigned, and sys.exit's signed


def _carry(settings: Sequence[Setting], writer: Writer | None) -> Callable[[], Iterable[str]]:
    """Return what tells, once the job has ended, which of them reached it."""
    from gpuwhy.tune.settings import account, plan_for

    if writer is None:
        raise GpuwhyError(
            "--set needs a record to carry it into the job, so the job was not started. Give --record DIR."
        )
    folder = writer.folder
    try:
        plan_for(settings).write(folder)
    except OSError as error:
        raise GpuwhyError(f"cannot write to {folder}: {error.strerror}. The job was not started.") from error
    return lambda: account(settings, folder)


def report(writer: Writer, options: argparse.Namespace, notes: Sequence[str]) -> None:
    from gpuwhy.runner.finalize import conclude

    try:
        found = conclude(writer, os.environ, notes).report
        if options.format == "text" and not options.output:
            print(file=sys.stderr)
        output.emit(found, options, sys.stderr)
    except GpuwhyError as error:
        output.say(str(error))
    except Exception as error:
        output.say(f"{as_a_bug(error)} The job was not affected; its record is {writer.folder}")
