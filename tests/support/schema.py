"""The published schema, which every JSON report that a test reads must satisfy."""

import functools
import json
from pathlib import Path

import gpuwhy

SCHEMA = json.loads((Path(gpuwhy.__file__).parent / "render" / "report.schema.json").read_text())


@functools.cache
def _validator():
    from jsonschema import Draft202012Validator  # the acceptance run does without it

    return Draft202012Validator(SCHEMA)


def faults(report):
    return [f"{error.json_path}: {error.message[:200]}" for error in _validator().iter_errors(report)]


def validated(report):
    assert not faults(report), f"the report does not satisfy report.schema.json: {faults(report)}"
    return report


def validate_output(text):
    """For what any command printed. Only a JSON report is looked at."""
    if isinstance(text, str) and text.startswith('{\n  "schema"'):
        validated(json.JSONDecoder().raw_decode(text)[0])
