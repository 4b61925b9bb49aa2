"""What `gpuwhy tune` needs of a trial's record, beyond the facts of any run."""

from __future__ import annotations

from gpuwhy.analyse.frames import Stacks
from gpuwhy.analyse.process import Subject
from gpuwhy.location import Location


def switched_at(subject: Subject, name: str) -> list[Location]:
    """Every line that set this switch of torch's."""
    stacks = Stacks(subject.process)
    places = (stacks[event["stack"]].location for event in subject.process.all("switch") if event["name"] == name)
    return list(dict.fromkeys(filter(None, places)))


def lines_to_models(subject: Subject) -> list[Location]:
    """The user's lines on the way to each model's call, the script's first."""
    stacks = Stacks(subject.process)
    return [frame.location for model in subject.process.all("model") for frame in reversed(stacks[model["stack"]].own)]
