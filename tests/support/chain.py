"""A healthy machine as facts, for tests that change one thing about it."""

import json
from dataclasses import replace

from gpuwhy.facts import Facts
from gpuwhy.facts.install import Install, Torch
from gpuwhy.facts.job import Job
from gpuwhy.facts.launch import Launch, Setting
from gpuwhy.facts.machine import Driver, Gpu, Machine
from gpuwhy.facts.symptoms import Symptom
from gpuwhy.knowledge.wheels import cuda_of
from gpuwhy.rules import judge

RTX_3060 = Gpu("NVIDIA GeForce RTX 3060", index=0, uuid="GPU-3060aaaa", capability=(8, 6))
GTX_1080 = Gpu("NVIDIA GeForce GTX 1080", index=0, uuid="GPU-1080bbbb", capability=(6, 1))
RTX_5090 = Gpu("NVIDIA GeForce RTX 5090", index=0, uuid="GPU-5090cccc", capability=(12, 0))
DRIVER_580 = Driver("fine", "580.95.05", (13, 0))
DRIVER_535 = Driver("fine", "535.183.01", (12, 2))
NO_DRIVER = Driver("missing", cuda_library=False)


def build(version, **more):
    cuda = cuda_of(version.partition("+")[2])
    return Torch(version, cuda, cuda_built=cuda is not None, **more)


def facts(source="machine", torch="2.14.1+cu130", variables=None, symptoms=(), launch=None, **changes):
    """Each of `changes` is a field of Machine or of Install."""
    gpus = changes.get("gpus", (RTX_3060,))
    count = sum(gpu.vendor == "nvidia" for gpu in gpus or ()) or None
    machine = Machine("linux", gpus=gpus, driver=DRIVER_580, gpu_count=count, processor="x86_64")
    install = Install("python", (3, 11, 7), build(torch) if isinstance(torch, str) else torch, installer="pip")
    of_machine = {name: changes.pop(name) for name in list(changes) if hasattr(machine, name)}
    settings = {name: Setting(value) if isinstance(value, str) else value for name, value in (variables or {}).items()}
    return Facts(
        replace(machine, **of_machine),
        replace(install, **changes),
        replace(launch or Launch(), variables=settings),
        tuple(symptoms),
        job=Job(steps=0) if source == "run" else None,
    )


def pasted(*symptoms, torch=None, **changes):
    """Text that says nothing but this."""
    unknown = {"system": None, "gpus": None, "gpu_count": None, "driver": Driver(), "processor": None}
    unknown |= {"python": None, "python_version": None, "installer": None}
    return facts(torch=torch, symptoms=symptoms, **{**unknown, **changes})


def said(kind, **details):
    return Symptom(kind, f"the message for {kind}", details)


def findings(facts):
    found, failures = judge(facts)
    assert not failures
    return {finding.id: finding for finding in found}


def faults(facts):
    return [name for name, finding in findings(facts).items() if finding.severity != "info"]


def checked(machine, *arguments, **options):
    """Runs the real command, and gives its report with the exit code and the ids of its faults."""
    result = machine.gpuwhy(*arguments, "--format", "json", **options)
    assert "Traceback" not in result.stderr, result.stderr
    report = json.loads(result.stdout)
    report["faults"] = [finding["id"] for finding in report["findings"] if finding["severity"] != "info"]
    report["links"] = {link["name"]: link for link in report["links"]}
    return {**report, "code": result.returncode, "dialogue": result.stderr}


def write_accelerate_config(machine, text):
    path = machine.home / ".cache/huggingface/accelerate/default_config.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path
