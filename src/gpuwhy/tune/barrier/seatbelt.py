"""macOS: a sandbox profile denies every write, but that of new files in the folders near the job."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Iterable, Iterator

from gpuwhy.probe.trial import file_log
from gpuwhy.tune.barrier import nearby
from gpuwhy.tune.barrier.base import Barrier, Terms, is_within
from gpuwhy.tune.barrier.other_processes import OtherProcesses

PROGRAM = "/usr/bin/sandbox-exec"
MOST_ENTRIES = 600  # a profile's size is limited


class Seatbelt(Barrier):
    def start(self, command: list[str], environ: dict[str, str]) -> subprocess.Popen[bytes]:
        file_log.begin(self.record, self.terms.shared)
        temporary = tempfile.mkdtemp(dir=self.scratch, prefix="")  # short, for the workers' sockets
        ports = None if self.gateway is None else OtherProcesses(self.gateway).ports
        file = Path(self.scratch, "profile.sb")
        file.write_bytes(os.fsencode(profile(self.terms, [self.record, temporary, *_metals_cache()], ports)))
        return self.spawn([PROGRAM, "-f", str(file), *command], {**environ, "TMPDIR": temporary})


def profile(terms: Terms, free: Iterable[str], closed_ports: Iterable[int] | None) -> str:
    """Of two rules that match, the later one holds."""
    rules = ["(version 1)", "(allow default)", "(deny file-write*)", *_for_new_files(terms)]
    rules += [_rule("allow", "subpath", ["/dev", *terms.caches, *terms.shared, *free])]
    rules += ['(allow file-write* (regex #"/__pycache__(/|$)"))']
    if closed_ports is not None:
        rules += ['(deny network-outbound (remote ip "*:*"))', '(allow network-outbound (remote ip "localhost:*"))']
        rules += (f'(deny network-outbound (remote ip "localhost:{port}"))' for port in sorted(closed_ports))
        rules += ['(deny network-outbound (remote unix-socket (path-regex #"docker[^/]*\\.sock$")))']
    return "\n".join(rules) + "\n"


def _for_new_files(terms: Terms) -> Iterator[str]:
    """A folder is opened, and then all that it holds is closed again, until its own turn comes."""
    for folder, found in nearby.folders([terms.project, *terms.named], MOST_ENTRIES):
        if found is not None and not is_within(folder, "/dev"):
            yield _rule("allow", "subpath", [folder])
            yield _rule("deny", "literal", [folder])
            yield from [_rule("deny", "subpath", (entry.path for entry in found))] if found else ()


def _rule(verdict: str, match: str, paths: Iterable[str]) -> str:
    places = " ".join(f"({match} {json.dumps(path, ensure_ascii=False)})" for path in paths)
    return f"({verdict} file-write* {places})"


def _metals_cache() -> list[str]:
    """The GPU's compiler keeps its results in the user's cache folder, beside the temporary one."""
    folder = os.path.join(os.path.dirname(os.path.realpath(tempfile.gettempdir())), "C")
    return [folder] if folder.startswith("/private/var/folders/") else []
