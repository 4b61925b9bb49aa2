"""The command line. Each command is a module here, and imports what it needs only when it runs."""

from __future__ import annotations

import argparse
import errno
import importlib
import os
import sys
from typing import NoReturn, Sequence

from gpuwhy.cli import output
from gpuwhy.errors import GpuwhyError, as_a_bug
from gpuwhy.render.streams import drop_unwritten
from gpuwhy.version import __version__

# Each module has SUMMARY, EXAMPLES, `add_arguments(parser)` and `main(options) -> int`.
COMMANDS = (
    "check",
    "run",
    "explain",
    "fix",
    "tune",
    "watch",
    "gpus",
    "show",
    "compare",
    "rules",
    "demo",
    "schema",
    "completion",
)
DEFAULT_COMMAND = "check"
CANNOT_WORK = 2  # a full disk, or no home folder
INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """It quotes the arguments that it did not understand."""
        from gpuwhy.probe.secrets import Secrets

        super().error(Secrets.here().in_text(message))


def build_parser() -> argparse.ArgumentParser:
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in COMMANDS}
    parser = _Parser(
        prog="gpuwhy",
        description="Is PyTorch using the GPU? If not, why not; if it is slow, which line is to blame.",
        epilog=_examples([module.EXAMPLES[0] for module in modules.values()]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"gpuwhy {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in modules.items():
        subparser = commands.add_parser(
            name,
            help=module.SUMMARY,
            description=module.SUMMARY,
            epilog=_examples(module.EXAMPLES),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(main=module.main)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, or under pythonw.exe
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
    words = list(sys.argv[1:] if arguments is None else arguments)
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help", "--version")):
        words.insert(0, DEFAULT_COMMAND)
    options = build_parser().parse_args(words)
    try:
        output.check_destination(options)
        return int(options.main(options))
    except GpuwhyError as error:
        output.say(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        if _reader_left(error):
            return 0
        output.say(": ".join(str(part) for part in (error.filename, error.strerror or error) if part))
        return CANNOT_WORK
    except Exception as error:
        output.say(as_a_bug(error))
        return CANNOT_WORK
    finally:
        drop_unwritten(sys.stdout, sys.stderr)


def _reader_left(error: OSError) -> bool:
    """As `head` does. Windows calls that an invalid argument."""
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or on_windows


def _examples(lines: Sequence[str]) -> str:
    return "examples:\n" + "\n".join(f"  {line}" for line in lines)
