"""The planted jobs in tests/jobs, read without importing them."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

JOBS = Path(__file__).resolve().parents[1] / "jobs"


@dataclass(frozen=True)
class Planted:
    file: Path
    name: str
    cause: str | None
    blamed: int | None  # the line
    gpus: str = "t4"
    gain: bool = True  # whether its repaired form removes all of the cause
    variable: str | None = None  # NAME=VALUE, which must be set before torch is imported

    @property
    def command(self):
        return [*(("env", self.variable) if self.variable else ()), "python", self.file, self.name]


def planted_jobs(*files):
    return [job for name in files for job in _read(JOBS / f"{name}.py")]


def _read(file):
    text = file.read_text()
    for function in ast.parse(text).body:
        for decorator in getattr(function, "decorator_list", ()):
            if isinstance(decorator, ast.Call) and ast.unparse(decorator.func) == "job":
                cause = ast.literal_eval(decorator.args[0])
                options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in decorator.keywords}
                yield Planted(file, function.name, cause, cause and _blamed(text, function), **options)


def _blamed(text, function):
    """`# blame` in the function itself, or `# blame: NAME ...` anywhere."""
    for number, line in enumerate(text.splitlines(), 1):
        mark = re.search(r"# blame(?:: (.*))?$", line)
        if mark and (function.name in mark[1].split() if mark[1] else function.lineno <= number <= function.end_lineno):
            return number
    raise LookupError(f"{function.name} marks no line")
