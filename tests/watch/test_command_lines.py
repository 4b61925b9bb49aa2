"""Of someone's command line, `watch` shows only what is known to be harmless."""

import pytest

from gpuwhy.analyse.live.families import command_of, name_of
from gpuwhy.facts.watched import Program


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("python /work/train.py 600 0.5 --lr 3e-4 --fp16", "python train.py 600 0.5 --lr 3e-4 --fp16"),
        (
            "python -m server --model org/name --api-key abc",
            "python -m server --model org/name --api-key ...",
        ),
        ("python a.py -p hunter -phunter hunter --pin 12345678", "python a.py -p ... --pin ..."),
        ("python a.py --password 1234 --token=/hunter", "python a.py --password ... --token=..."),
        ("python a.py model=vit db.url=sql://a:hunter@db cfg/a.yaml", "python a.py model=vit db.url=... cfg/a.yaml"),
        ("python -c login('hunter') aHVudGVyMg==", "python -c ..."),
    ],
)
def test_only_options_numbers_files_and_telling_values_are_shown(typed, shown):
    assert command_of(Program(7, words=tuple(typed.split()), python=True)) == shown


def test_a_script_with_a_space_in_its_name_is_shown_and_such_an_argument_is_not():
    program = Program(7, words=("python", "-u", "C:\\work\\my model.py", "login hunter a.py"), python=True)
    assert command_of(program) == "python -u my model.py ..."


def test_a_title_that_a_process_gave_itself_is_a_command_line_too():
    program = Program(7, words=("server --login ada/hunter",), python=False)
    assert (name_of(program), command_of(program)) == ("server", "server --login ...")
