from __future__ import annotations

from dataclasses import replace

from gpuwhy.advice.install.installers import Order
from gpuwhy.advice.install.prescription import Prescription, ordering, prescribe, prescribe_for_other_gpu
from gpuwhy.derive.access import nothing_to_install_for, withheld_by_scheduler
from gpuwhy.derive.gpus import no_nvidia
from gpuwhy.facts import Facts
from gpuwhy.report import Finding
from gpuwhy.rules.rule import Rule

DOC = """\
This Python has no PyTorch. Often it is installed, but into another environment: `pip` and `python` need not belong \
together, and an IDE or a notebook has its own choice of Python.

Choose the right Python, or install the build that fits this machine. On Windows a plain `pip install torch` gives \
a CPU-only build."""


def check(facts: Facts) -> Finding | None:
    if not (facts.install.torch_missing or facts.symptom("torch-not-found")):
        return None
    offer = prescription(facts)
    summary = f"PyTorch is not installed in {facts.install.python or 'the Python that ran this'}."
    evidence = facts.messages("torch-not-found")
    return Finding(RULE.id, "error", "measured", summary, evidence, fix=offer.as_fix(facts), data=offer.data)


def prescription(facts: Facts) -> Prescription:
    install = facts.install
    if facts.machine.system == "macos":
        if install.locked:
            return Prescription(
                "This Python belongs to the system. Make a virtual environment, and install torch there."
            )
        return ordering(facts, "Install PyTorch. The ordinary build uses Apple's GPU.", Order({"torch": ""}))
    if withheld_by_scheduler(facts):
        return Prescription("The check on a GPU node names the build to install.")
    if nothing_to_install_for(facts) and not facts.machine.hosted:
        offer = prescribe_for_other_gpu(facts) or prescribe(facts, "cpu")
        unsure = f"If there is an NVIDIA GPU, get it to show first, and check again. Without one: {offer.text}"
        return offer if no_nvidia(facts) else replace(offer, text=unsure).on_condition(facts)
    return prescribe(facts)


RULE = Rule("torch-missing", "PyTorch is not installed in this Python", DOC, check, rests_on=("torch",))
