"""With one finding, the default report of `check` and `explain` is about 100 words, and keeps its cautions."""

import pytest

from check.test_rules import FAULTY
from explain.pastes import NO_DRIVER, NO_GPUS, NO_KERNEL, NOT_COMPILED, problems, rendered
from explain.test_combining import CASES
from gpuwhy.reports.check.report import report_of
from gpuwhy.reports.explain.report import explain
from gpuwhy.rules import GROUPS
from support.chain import DRIVER_535, GTX_1080, facts
from support.chain import NO_DRIVER as MISSING

SETUP = {rule.id for group in ("Machine", "Install", "Launch") for rule in GROUPS[group]}
PASTES = [text for cause, texts in CASES.items() if cause in SETUP for text in texts]
MACHINES = {name: case for name, (case, found, _) in FAULTY.items() if len(found) == 1 and case.install.python}


def words(report):
    return rendered(report, "text").split()


@pytest.mark.parametrize("text", [*PASTES, NOT_COMPILED, NO_DRIVER])
def test_a_paste(text):
    report = explain(text)
    assert len(problems(report)) == 1
    assert len(words(report)) <= 115


@pytest.mark.parametrize("case", MACHINES.values(), ids=MACHINES)
def test_a_machine(case):
    """About 45 of these words are the table of checks."""
    assert len(words(report_of(case))) <= 135


@pytest.mark.parametrize(
    ("case", "caution"),
    [
        (facts(gpus=None, wsl=True, driver=MISSING), "Never install a Linux driver"),
        (facts(gpus=(GTX_1080,), driver=MISSING), "later ones drop"),
        (facts(container=True, driver=MISSING), "Do not install a driver"),
        (facts(torch="2.14.1+cpu", locked=True), "install nothing into it"),
        (facts(torch="2.16.0+cu132", driver=DRIVER_535), "The version changes"),
    ],
)
def test_a_caution_stays_in_the_short_report(case, caution):
    assert caution in " ".join(words(report_of(case)))


@pytest.mark.parametrize(
    ("text", "caution"),
    [
        (NOT_COMPILED, "without one, stay on the CPU"),
        (NO_KERNEL + "RTX 5090", "It needs driver 580"),
        (NO_GPUS + "CUDA_VISIBLE_DEVICES=1 python train.py", "assumes that the machine has only one GPU"),
        (NO_GPUS + "sbatch -p gpu train.sh", "assumes that the job asked for no GPU"),
    ],
)
def test_what_is_not_known_stays_in_the_short_report(text, caution):
    assert caution in " ".join(words(explain(text)))
