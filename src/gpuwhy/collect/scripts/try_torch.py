"""Imports torch, and gives each GPU that it sees a little real work."""

import glob
import importlib.util
import json
import os
import sys
import warnings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401

kernels = []  # type: list[object]


def say(**facts):  # type: (object) -> None
    sys.stdout.write("\ngpuwhy: " + json.dumps(facts) + "\n")
    sys.stdout.flush()


def message_of(error):  # type: (BaseException) -> str
    return type(error).__name__ + ": " + str(error).strip()


def describe(torch):  # type: (Any) -> None
    # get_arch_list() hides this list whenever CUDA is unavailable.
    flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    say(
        version=str(torch.__version__),
        cuda=torch.version.cuda,
        hip=getattr(torch.version, "hip", None),
        xpu_built=bool(getattr(torch._C, "_has_xpu", False)),
        architectures=flags.split() if flags else None,
    )


def start(torch):  # type: (Any) -> list[str]
    """The names of the devices to try."""
    mps, xpu = getattr(torch.backends, "mps", None), getattr(torch, "xpu", None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    # torch.cuda.device_count() would ask NVML, which also counts GPUs that CUDA cannot start on.
    count = torch._C._cuda_getDeviceCount() if available else 0
    has_mps, has_xpu = bool(mps and mps.is_available()), bool(xpu and xpu.is_available())
    say(cuda_available=available, device_count=count, mps_available=has_mps, xpu_available=has_xpu)
    if caught and not available:
        say(failure=["start", str(caught[0].message)])
    xpus = range(torch.xpu.device_count() if has_xpu else 0)
    return ["cuda:" + str(n) for n in range(count)] + ["xpu:" + str(n) for n in xpus] + ["mps"] * has_mps


def launch(torch, device):  # type: (Any, str) -> bool
    kernel = {"device": device}  # type: dict[str, object]
    try:
        if device.startswith("cuda"):
            properties = torch.cuda.get_device_properties(device)
            kernel.update(name=properties.name, capability=[properties.major, properties.minor])
        elif device.startswith("xpu"):
            kernel.update(name=torch.xpu.get_device_name(device))
        torch.ones(8, device=device).add_(1).cpu()
    except Exception as error:
        kernel.update(error=message_of(error))
    kernels.append(kernel)
    say(kernels=kernels)
    return "error" not in kernel


def load_torchvision(torch):  # type: (Any) -> None
    """Loads only the compiled part: the whole package takes as long to import as torch."""
    spec = importlib.util.find_spec("torchvision")
    folder = glob.escape(os.path.dirname(spec.origin)) if spec and spec.origin else None
    files = glob.glob(os.path.join(folder, "_C*.pyd" if os.name == "nt" else "_C*.so")) if folder else []
    if files:
        say(step="companions")
        try:
            torch.ops.load_library(min(files, key=len))
            say(torchvision=None)
        except Exception as error:
            say(torchvision=message_of(error.__cause__ or error))


def main():  # type: () -> None
    warnings.simplefilter("ignore")
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)  # it would make is_available() skip CUDA itself
    step = "import"
    try:
        say(step=step)
        import torch

        describe(torch)
        step = "start"
        say(step=step)
        devices = start(torch)
        step = "kernel"
        say(step=step)
        worked = [device for device in devices if launch(torch, device)]
        if worked and worked == devices and torch.version.cuda:  # cuDNN also refuses a GPU that is too old
            step = "libraries"
            say(step=step)
            torch.backends.cudnn.version()
        load_torchvision(torch)
    except Exception as error:
        say(failure=[step, message_of(error)])
    say(step="done")
    os._exit(0)  # unloading torch is slow, and on a sick driver it hangs


main()
