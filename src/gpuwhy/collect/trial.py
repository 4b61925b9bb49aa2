"""Imports torch in a child process, and runs a test kernel on each GPU."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Mapping

from gpuwhy.collect.child import SCRIPTS, Answer, Child
from gpuwhy.facts.install import Failure, Install, Kernel, Torch
from gpuwhy.knowledge import pair

TORCH_SECONDS = 90.0
_DOING = {
    "import": "importing torch",
    "start": "starting CUDA",
    "kernel": "running a kernel",
    "libraries": "loading cuDNN",
    "companions": "loading torchvision",
}


class Trial:
    """Runs in the background from the moment that it is made."""

    def __init__(self, python: str, environ: Mapping[str, str], seconds: float = TORCH_SECONDS) -> None:
        self._child = Child([python, str(SCRIPTS / "try_torch.py")], environ, seconds)

    def added_to(self, install: Install) -> Install:
        if install.torch is None:
            self.stop()
        answer = self._child.answer()
        if install.torch is None:
            return install
        said, stopped = answer.facts, _stopped(answer, self._child.seconds)
        companions = dict(install.companions)
        if "torchvision" in companions and ("torchvision" in said or said.get("step") == "companions"):
            error = said.get("torchvision") or (stopped.message if stopped else None)
            companions["torchvision"] = replace(companions["torchvision"], error=error, loads=error is None)
        failure = stopped if said.get("step") != "companions" else None
        if failure is None and "failure" in said:
            failure = Failure(said["failure"][0], "error", _short(said["failure"][1]))
        return replace(install, torch=replace(_torch(install.torch, said), failure=failure), companions=companions)

    def stop(self) -> None:
        self._child.stop()


def _stopped(answer: Answer, seconds: float) -> Failure | None:
    step = answer.facts.get("step", "import")
    if step == "done":
        return None
    if answer.hung:
        return Failure(step, "hang", f"It was still {_DOING[step]} after {seconds:g} s, and was stopped.")
    message = f"Python died while {_DOING[step]} ({answer.death or 'it exited'}). {answer.last_words}"
    return Failure(step, "crash", message.strip())


def _torch(on_disk: Torch, said: Mapping[str, Any]) -> Torch:
    if "version" not in said:
        return on_disk
    return Torch(
        version=said["version"],
        cuda=pair(said["cuda"]),
        hip=said["hip"],
        cuda_available=said.get("cuda_available"),
        device_count=said.get("device_count"),
        architectures=tuple(said["architectures"]) if said["architectures"] and said["cuda"] else None,
        cuda_built=said["cuda"] is not None,
        xpu_built=said["xpu_built"],
        mps_available=said.get("mps_available"),
        xpu_available=said.get("xpu_available"),
        kernels=tuple(map(_kernel, said.get("kernels", ()))),
    )


def _kernel(said: Mapping[str, Any]) -> Kernel:
    capability, error = said.get("capability"), said.get("error")
    first_line = error.partition("\n")[0] if error else None  # the rest is the same advice for every error
    return Kernel(said["device"], said.get("name"), (capability[0], capability[1]) if capability else None, first_line)


def _short(message: str) -> str:
    return " ".join(message.partition(" (Triggered internally")[0].split())[:600]
