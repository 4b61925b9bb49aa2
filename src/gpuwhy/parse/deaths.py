"""How shells, IDEs and notebooks say that a process died with no exception."""

from __future__ import annotations

from gpuwhy.facts.symptoms import Symptom
from gpuwhy.parse.paste import Paste

_SIGNALS = r"segmentation fault|bus error|illegal instruction|aborted|floating point exception"
_DEATHS = (
    ("native", ("core dumped",), rf"(?:{_SIGNALS}) \(core dumped\)"),
    ("native", ("fatal ",), rf"fatal python error: (?:{_SIGNALS})|windows fatal exception: access violation"),
    ("native", ("exit code", "exitcode"), r"exit code:? (?:-10737\d{5}|32212\d{5}|0xc0000\w{3}|13[4569]|-11)\b"),
    ("native", ("sigsegv",), r"signal 11 \(sigsegv\)|signals\.sigsegv|signal sigsegv"),
    ("kernel", ("kernel",), r"kernel (?:for \S{1,200} )?appears to have died|the kernel crashed while executing"),
)


def read(paste: Paste) -> Symptom | None:
    for how, words, pattern in _DEATHS:
        if paste.has(*words) and (match := paste.find(pattern)):
            return Symptom("died", paste.excerpt(*match.span()), {"how": how})
    for match in paste.all(_SIGNALS) if paste.has("segmentation fault", "bus error", "illegal instruction") else ():
        line = paste.excerpt(*match.span())
        if match[0] != "aborted" and line.lower().rstrip(": 0123456789") == match[0]:  # the shell's own line
            return Symptom("died", line, {"how": "native"})
    return None
