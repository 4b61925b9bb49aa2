from __future__ import annotations

from gpuwhy.advice.install.choice import choose
from gpuwhy.advice.install.driver_advice import install_driver
from gpuwhy.advice.install.prescription import prescribe
from gpuwhy.derive.build import build_of
from gpuwhy.derive.compatibility import driver_is_too_old, unserved_gpus
from gpuwhy.derive.gpus import driver_of
from gpuwhy.facts import Facts
from gpuwhy.knowledge import dotted, drivers
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.rule import NO_GPU_EFFECTS, Rule

DOC = """\
Each build of PyTorch brings its own CUDA, and each major version of CUDA needs a driver of a certain age: 450 for \
CUDA 11, 525 for 12, 580 for 13. Only the major version counts, so cu126 runs on a driver that shows "CUDA Version: \
12.2". A plain `pip install torch` on Linux gives a CUDA 13 build since PyTorch 2.11.

Install a build for an older CUDA, which needs no administrator, or update the driver. A toolkit is no help."""

OLDEST_PUBLISHED = (8, 0)  # the first CUDA of any build on that page


def check(facts: Facts) -> Finding | None:
    if not driver_is_too_old(facts):
        return None
    build, driver, symptom = build_of(facts), driver_of(facts), facts.symptom("driver-too-old")
    by_image = symptom.details.get("needs") if symptom else None
    needs = by_image or build.cuda
    oldest = drivers.minimum(needs, facts.machine) if needs else None
    name = f"Driver {driver.version}" if driver.version else "The driver"
    evidence = [f"{name} supports CUDA up to {dotted(driver.cuda)}."] if driver.cuda else []
    if needs and oldest and not by_image:
        evidence.append(f"This build is for CUDA {dotted(needs)}, which needs driver {oldest} or newer.")
    evidence += facts.messages("driver-too-old")
    summary = f"{name} is too old for {f'this image, which wants CUDA {dotted(by_image)}' if by_image else build}."
    if by_image:
        fix = Fix(
            "Use an image made for the CUDA version that nvidia-smi shows on the host, or update the host's driver."
        )
        return Finding(RULE.id, "error", "measured", summary, tuple(evidence), fix=fix)
    offer, target = prescribe(facts), f" to {oldest} or newer" if oldest else ""
    if unserved_gpus(facts):
        fix = offer.as_fix(facts, after="A newer driver alone would not help: this build also lacks code for the GPU.")
    elif (driver.version or driver.cuda) and choose(facts).fits_now:
        fix = offer.as_fix(facts, after=f"Or keep this build, and update the driver{target}.")
    else:
        update = install_driver(facts)
        older = f"CUDA {dotted(driver.cuda)}" if driver.cuda else "the CUDA version that nvidia-smi shows"
        instead = f"Or install an older PyTorch, built for {older}: see pytorch.org/get-started/previous-versions."
        instead = instead if (driver.cuda or OLDEST_PUBLISHED) >= OLDEST_PUBLISHED else ""
        fix = Fix(f"Keep this PyTorch, and update the driver{target}. {update.text} {instead}".strip(), update.commands)
        return Finding(RULE.id, "error", "measured", summary, tuple(evidence), fix=fix)
    return Finding(RULE.id, "error", "measured", summary, tuple(evidence), fix=fix, data=offer.data)


RULE = Rule(
    "driver-too-old", "The driver is too old for this build's CUDA", DOC, check, NO_GPU_EFFECTS, ("driver", "torch")
)
