"""The changed command, for each shell and launcher. No job runs here."""

from dataclasses import replace

import pytest

from gpuwhy.advice.forms import forms_of
from gpuwhy.analyse.invocation import Invocation
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job
from gpuwhy.facts.machine import Machine
from gpuwhy.facts.origins import Flag, Origin
from gpuwhy.reports.run.proof import outline

WORKERS = Origin("flag", "--workers", value=0, flag=Flag(("-m", "--workers")))


def forms(command, values, shell="posix"):
    return forms_of(Facts(machine=Machine(shell=shell), job=Job(0, command=command and tuple(command))), values)


@pytest.mark.parametrize(
    ("command", "argv", "changed"),
    [
        ("torchrun --nproc 2 a/train.py -m 0", "a/train.py -m 0", "torchrun --nproc 2 a/train.py -m 4"),
        ("accelerate launch -m train", "/a/train.py", "accelerate launch -m train --workers 4"),
        ("deepspeed train.py --x 1", "train.py --local_rank=0 --x 1", "deepspeed train.py --x 1 --workers 4"),
        ("trl sft --x 1", "/env/trl/scripts/sft.py --x 1", "trl sft --x 1 --workers 4"),
        ("yolo.exe train", "C:\\env\\yolo train", "yolo.exe train --workers 4"),
        ("python train.py -- -m 0", "train.py -- -m 0", "python train.py --workers 4 -- -m 0"),
        ("python sweep.py --x 1", "train.py --x 1", None),
        ("make train", "train.py", None),
    ],
)
def test_only_the_programs_own_arguments_change(command, argv, changed):
    origin = Invocation(argv.split(), "train" if "-m train" in command else None, command.split(), None).placed(WORKERS)
    found = forms(command.split(), {origin: 4})
    expected = ((changed,), []) if changed else ((), ["train.py ... --workers 4"])
    assert (found.commands, [edit.code for edit in found.edits]) == expected


@pytest.mark.parametrize(
    ("shell", "commands"),
    [
        ("posix", ("N=2 python 'my train.py' --workers 4",)),
        ("cmd", ("set N=2", 'python "my train.py" --workers 4')),
        ("powershell", ("$env:N = '2'", "python 'my train.py' --workers 4")),
    ],
)
def test_each_shell_gets_its_own_quotes_and_variables(shell, commands):
    values = {replace(WORKERS, first_word=2): 4, Origin("variable", "N"): 2}
    assert forms(["python", "my train.py"], values, shell).commands == commands


@pytest.mark.parametrize("limit", [{"most": 2}, {"choices": (0, 1)}, {"spellings": {"cuda": True}}])
def test_a_value_that_the_program_would_not_take_is_not_advised(limit):
    found = forms(["python", "train.py"], {replace(WORKERS, first_word=2, **limit): 4})
    assert (found.commands, found.edits, found.covered) == ((), (), frozenset())


@pytest.mark.parametrize(
    ("changed", "shared"),
    [
        ("python /home/ada/train.py --name ada -j 0 --epochs 4 --pin", "python train.py ... --pin"),
        ("python /home/ada/train.py --name ada -j 4 --epochs 4", "python train.py ... -j 4 ..."),
        ("N=4 python /home/ada/train.py --name ada -j 0 --epochs 4", "N=4 python train.py ..."),
        ("pip install --name x", "pip install --name x"),
    ],
)
def test_a_shared_report_has_only_what_changed(changed, shared):
    typed = "python /home/ada/train.py --name ada -j 0 --epochs 4"
    assert outline(changed, typed.split(), ["python", "train.py", "..."]) == shared
