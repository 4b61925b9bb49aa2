"""Variables, as three shells, Python, Docker and prose set them."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Match

from gpuwhy.facts.launch import VISIBLE_DEVICES, LateSetting, Launch, Origin, Setting
from gpuwhy.parse.paste import Paste

_NAMES = r"(cuda_visible_devices|accelerate_use_cpu|accelerate_torch_device)\b"
QUOTED = r"\"[^\"]{0,200}\"|'[^']{0,200}'"
NUMBERS = r"-?\d{1,3}(?:(?:, |;)\d{1,3}){0,31}"
# Without quotes, any other word is more likely a placeholder, a variable or the rest of a sentence than a value.
_BARE = (
    rf"\[[\w,\s'\"]{{0,60}}\]|(?:gpu|mig)-[\w/,-]{{4,400}}|{NUMBERS}(?![\w.]\w)"
    r"|(?:all|none|void|nodevfiles|true|false|cpu|(?:cuda|gpu):?\d{0,2})(?![\w(\[]|\.\w)"
)
VALUE = rf"({QUOTED}|{_BARE})"
_PROSE = r" (?:(?:variable )?(?:is|was|being|gets) )?(?:set |hard-?coded |fixed )?(?:to|as|is|equals) "
_EMPTY = r"(?:an? |the )?(?:empty|blank)"
_SAID_EMPTY = rf"{_PROSE}{_EMPTY}| (?:is |was )?set(?:,| but| and)+ {_EMPTY}"
_IN_PYTHON = r"environ(?:\[|\.setdefault\(|\.update\(\{) ['\"]|putenv\( ['\"]"
_UNDER_AN_IF = r"\b(?:(?:el)?if\s(?!__name__)[^\n:]{1,80}|else): (?:os\.)?environ\[['\"]"
_STARTS_CUDA = r"import torch.{0,1500}?(?:cuda\.(?:is_available|current_device|get_device_name|init)\(|\.cuda\(\))"


def read(paste: Paste) -> Launch:
    variables: dict[str, Setting] = {}
    spans: dict[str, tuple[int, int]] = {}
    late = None
    for name in paste.all(_NAMES) if paste.has("_visible_devices", "accelerate_") else ():
        key = name[1].upper()
        if _removed(paste, name):
            variables.pop(key, None)
        found = None if _commented_out(paste, name) else _setting(paste, name)
        if found and key == VISIBLE_DEVICES and found[0].origin == "script" and _after_start(paste, name):
            late = LateSetting(found[0])
            paste.quote("visible-devices", name.start(), found[1])
        elif found:
            conditional = bool(paste.before(_UNDER_AN_IF, name.start(), 120))
            variables[key], spans[key] = replace(found[0], conditional=conditional), (name.start(), found[1])
    for key in variables:
        paste.quote("visible-devices" if key == VISIBLE_DEVICES else "use-cpu", *spans[key])
    return Launch(variables, late)


def _removed(paste: Paste, name: Match[str]) -> bool:
    """To cmd.exe, setting a variable to nothing removes it."""
    start, end = name.span()
    in_cmd = paste.before(r"\bset\s\"?", start) and paste.text[end : paste.line_end(end)] in ("=", '="')
    in_powershell = paste.before(r"\$env:", start) and paste.at(r" = \$null", end)
    return bool(in_cmd or in_powershell or paste.before(r"(?:\bunset|remove-item env:\\?) ", start))


def _commented_out(paste: Paste, name: Match[str]) -> bool:
    """A hash after a prompt's host name is root's prompt."""
    comment = r"(?:(?<!\S)#+|\brem\s|::) (?:export |set |\$env:|os\.environ\[['\"]|env |- )?"
    match = paste.before(comment, name.start(), 24)
    return bool(match) and "\n" not in paste.text[match.start() if match else 0 : name.start()]


def _setting(paste: Paste, name: Match[str]) -> tuple[Setting, int] | None:
    start, end = name.span()
    if paste.before(r"local_rank: \d{1,3} - ", start):  # Lightning's own list of the GPUs that it sees
        return None
    if paste.before(_IN_PYTHON, start):
        return _in_python(paste, end)
    if paste.before(r"(?:\bset|%env|%set_env)\s", start) and paste.at("=", end) and not _is_prose(paste, start):
        return setting_of(paste, paste.at(rf"={VALUE}", end), "shell", keep_quotes=True)
    if paste.before(r"echo ['\"]?(?:\$\{?|%|\$env:)", start):
        return setting_of(paste, paste.at(rf"[}}%'\"]{{0,2}}\s({_BARE})", end), "unknown")
    if paste.at(r"=(?:\s(?![\d\"'{]|[$%]\{?cuda_visible)|$)", end) and not paste.before(r"\bset ['\"]|\$env:", start):
        return Setting("", "shell"), end + 1
    assigned = paste.at(rf"(?:=|\s= ){VALUE}", end)
    if assigned or (paste.before(r"\b(?:env|setx|setenv)\s", start) and paste.at(r"\s", end)):
        return setting_of(paste, assigned or paste.at(rf"\s{VALUE}", end), "shell")
    empty = paste.at(_SAID_EMPTY, end)
    if empty or paste.before(r"\ban empty ", start):
        return Setting(""), empty.end() if empty else end
    if paste.before(r"name: ['\"]?", start):  # Kubernetes
        return setting_of(paste, paste.at(rf"['\"]? value: {VALUE}", end), "unknown")
    said = paste.at(rf"['\"]?{_PROSE}{VALUE}", end) or paste.at(rf".{{0,80}}?\bset(?:s|ting)? it to {VALUE}", end)
    named_after = paste.before(rf"\bto\s{VALUE}\s(?:via|with|through|in|using)\s", start)
    if named_after and not said:
        found = setting_of(paste, named_after, "unknown")
        return found and (found[0], end)
    return _printed(paste, end) or setting_of(paste, said, "unknown")


def _in_python(paste: Paste, end: int) -> tuple[Setting, int] | None:
    """An assignment; else the answer at a prompt, or a program's own line, as Ultralytics prints it."""
    assigned = paste.at(rf"['\"] (?:\] =|,|:) ({QUOTED})(?! [%+.])", end) or paste.at(r"['\"]\] = str\((-?\d)\)", end)
    answered = paste.at(rf"['\"]\]\s({QUOTED})", end)
    if answered and paste.text[answered.start(1) - 1] == "\n":
        return setting_of(paste, answered, "unknown")
    if paste.text[end + 2 : end + 4] == ":\n" and paste.at(r"['\"]\]: see https", end):
        return Setting(""), end + 3
    return setting_of(paste, assigned, "script") or _printed(paste, end)


def _is_prose(paste: Paste, start: int) -> bool:
    """In "I set CUDA_VISIBLE_DEVICES="0"" the word is English, and the quotes are not cmd.exe's."""
    return bool(
        paste.before(r"\b(?:i|we|to|and|have|also|you|please|then|it|script|even|already|just)\s\w{3,8}\s", start)
    )


def _printed(paste: Paste, end: int) -> tuple[Setting, int] | None:
    """`NAME: value`, in YAML or as a program prints it. There None means that it is not set, and a list is a list."""
    match = paste.at(rf"(?:['\"]\]?)? : {VALUE}", end)
    return None if not match or match[1] == "none" or match[1][0] == "[" else setting_of(paste, match, "unknown")


def setting_of(
    paste: Paste, match: Match[str] | None, origin: Origin, keep_quotes: bool = False
) -> tuple[Setting, int] | None:
    if not match:
        return None
    value = paste.written(match, 1)
    if re.search(r"[$%{<]|\.\.\.|^['\"][xXnN]+['\"]$", value):  # filled in later, or by the reader
        return None
    return Setting(value if keep_quotes else unquoted(value), origin), match.end()


def unquoted(value: str) -> str:
    return value[1:-1] if value[:1] in ("'", '"') else value


def _after_start(paste: Paste, name: Match[str]) -> bool:
    """Only within one piece of code: another import or a traceback in between begins something else."""
    started = paste.find(_STARTS_CUDA, name.start() - 2000, name.start())
    return bool(started and not paste.find(r"import (?:torch|os)\b|traceback|\bfalse\b", started.end(), name.start()))
