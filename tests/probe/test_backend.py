"""Only `probe/backends` knows which kind of GPU it is."""

import ast
import re
from pathlib import Path

from gpuwhy.probe import private

PROBE = Path(private.__file__).parent
ATTRIBUTE = re.compile(r"(?i)cuda|cudnn")
STRING = re.compile(r"cuda$|cuda[.:]|is_cuda|.*\._cuda_")


def uses_of_cuda(source, strings=True):
    tree = ast.parse(source)
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.args]
    event_names = [call.args[0] for call in calls if getattr(call.func, "attr", None) == "add"]
    return [
        node.lineno
        for node in ast.walk(tree)
        if (isinstance(node, ast.Attribute) and ATTRIBUTE.search(node.attr))
        or (isinstance(node, ast.ImportFrom) and (node.module or "").endswith("cuda"))
        or (strings and isinstance(node, ast.Constant) and STRING.match(str(node.value)) and node not in event_names)
    ]


def test_each_way_of_reaching_cuda_is_recognised():
    ways = ["torch.cuda.init()", "x.is_cuda", "call(torch, 'cuda._sleep')", "f'cuda:{n}'", "from .cuda import Cuda"]
    assert sorted(uses_of_cuda("\n".join([*ways, "journal.add('cuda')"]))) == [1, 2, 3, 4, 5]


def test_cuda_is_used_only_by_its_backend():
    """`private.py` only lists interfaces that torch may lack, and `origins` looks for words in the job's source."""
    files = [file for file in PROBE.rglob("*.py") if file.parent.name != "backends" and file.name != "private.py"]
    found = {str(file): uses_of_cuda(file.read_text(), strings=file.parent.name != "origins") for file in files}
    assert {file: lines for file, lines in found.items() if lines} == {}
