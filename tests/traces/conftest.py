import json

import pytest

from gpuwhy.cli import main
from support.schema import validated


@pytest.fixture
def explain(capsys):
    """The JSON report on some files, or the report in another form."""

    def run(*paths, form="json"):
        code = main(["explain", *map(str, paths), "--format", form, "--verbose"])
        printed = capsys.readouterr()
        assert code != 2, printed.err
        return validated(json.loads(printed.out)) if form == "json" else printed.out

    return run


@pytest.fixture
def refusal(capsys):
    def run(*paths):
        assert main(["explain", *map(str, paths)]) == 2
        return " ".join(capsys.readouterr().err.split())

    return run
