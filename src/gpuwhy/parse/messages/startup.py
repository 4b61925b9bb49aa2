"""What torch, NVIDIA's tools and container runtimes say when CUDA cannot start."""

from __future__ import annotations

import re

from gpuwhy.parse.messages.message import Hit, Meaning, meaning, pair, plain, read_by


def _no_torch(hit: Hit) -> Meaning:
    # "torchvision" and "torch._six" are other modules.
    return None if re.match(r"\w|\.\w|\n\w+'", hit.written_after(20)) else meaning("torch-not-found")


def _no_cuda_function(hit: Hit) -> Meaning:
    """Other `_cuda_` functions are also missing from CUDA builds that are merely older than the calling code."""
    always_there = "^(?:setdevice|getdevice|init|emptycache|resetpeakmemorystats|synchronize)"
    return meaning("not-compiled-with-cuda") if hit.ahead(always_there) else None


def _device_count_failed(hit: Hit) -> Meaning:
    match = hit.ahead(r"error(\d{1,3}):", 160)
    code = int(match[1]) if match else None
    if code is None and re.search("forwardcompatibility|unsupporteddisplaydriver", hit.after[:200]):
        return None
    if code in (803, 804):
        return meaning("driver-mismatch", code=code)
    return meaning("no-devices", by="torch") if code == 100 else meaning("cuda-init-failed", code=code)


def _old_start_error(hit: Hit) -> Meaning:
    """Up to torch 1.6 the start was in THCGeneral.cpp, and the place is all that tells it from a later failure."""
    match = hit.behind(r"cudaruntimeerror\((\d{1,3})\)", 200) or hit.ahead(r"error=(\d{1,3}):", 24)
    code = int(match[1]) if match else None
    return meaning("cuda-init-failed", code=999 if code == 30 else code) if code in (3, 30, 999) else None


def _initialisation_error(hit: Hit) -> Meaning:
    """In a loader's worker this is a fork after CUDA started, not a fault of the machine."""
    around = hit.text.text[max(0, hit.start - 4000) : hit.end + 6000]
    if re.search(r"dataloaderworker|_worker_loop|multiprocessing/(?:process|pool|popen_fork)", around):
        return meaning("worker-start", reason="cuda-fork")
    return meaning("cuda-init-failed", code=3)


def _unknown_error(hit: Hit) -> Meaning:
    """Later in a job the same words follow a crash of the GPU."""
    starting = re.search(r"_cuda_init|_lazy_init|getdevicecount|thctensorrandom", hit.before[-200:] + hit.after[:160])
    return meaning("cuda-init-failed", code=999) if starting else None


def _yolov5_device(hit: Hit) -> Meaning:
    """One assertion covers both no GPU at all and too few."""
    asked = hit.ahead(r"^([\d,]{1,30})requested")
    if asked and asked[1].count(","):
        return meaning("invalid-ordinal", index=max(map(int, re.findall(r"\d{1,3}", asked[1])), default=None))
    return asked and meaning("no-devices", by="framework")


def _too_old(hit: Hit) -> Meaning:
    match = hit.ahead(r"^\(foundversion(\d{4,5})\)")
    return meaning("driver-too-old", cuda=(int(match[1]) // 1000, int(match[1]) % 1000 // 10) if match else None)


def _container_needs(hit: Hit) -> Meaning:
    return meaning("driver-too-old", needs=pair(hit.ahead(r"^(\d{1,2})\.(\d)")))


def _image_needs(hit: Hit) -> Meaning:
    return meaning("driver-too-old") if hit.ahead("compatibilitymodeisunavailable", 160) else None


def _hook(hit: Hit) -> Meaning:
    said_elsewhere = "requirementerror|versionmismatch|drivernotloaded"
    if re.search(said_elsewhere, hit.after[:120]) or not hit.ahead(r"^[a-z]{4,15}error:"):
        return None
    return meaning("container-runtime", reason="hook")


def _nvml_failed(hit: Hit) -> Meaning:
    if hit.ahead("^unknownerror"):
        return meaning("container-runtime", reason="revoked")
    if hit.ahead("^(?:drivernotloaded|notfound)"):
        return meaning("no-driver", by="nvidia-smi")
    return meaning("cuda-init-failed") if hit.ahead("^gpuaccessblocked") else None


def _library_absent(hit: Hit) -> Meaning:
    """TensorFlow prints this on every start without a GPU, also inside jobs that only use its TensorBoard."""
    if "dso_loader" in hit.before[-160:] or not hit.ahead(r"^(?:\.1)?:cannotopensharedobject"):
        return None
    return meaning("no-driver", by="library")


def _no_smi(hit: Hit) -> Meaning:
    missing = r"^(?::?(?:command)?notfound|isnotrecognizedas|:executablefilenotfound)"
    return meaning("no-driver", by="shell") if hit.ahead(missing) else None


def _framework_sees_none(hit: Hit) -> Meaning:
    """Lightning lists the GPUs that there are; Ultralytics prints torch's count."""
    if hit.ahead(r"^\[\]|torch\.cuda\.device_count\(\):0", 320):
        return meaning("no-devices", by="framework")
    listed = hit.ahead(r"^\[([\d,]{1,60})\]")
    counted = hit.ahead(r"torch\.cuda\.device_count\(\):(\d)", 320)
    if not listed and not counted:
        return meaning("no-devices", by="framework") if "requested" in hit.after[:40] else None
    asked = hit.behind(r"requestedgpus?:\[([\d,]{1,60})\]", 120) or re.match(r"=?([\d,]{1,30})requested", hit.after)
    indices = [int(index) for index in re.findall(r"\d{1,3}", asked[1])] if asked else []
    count = listed[1].count(",") + 1 if listed else int(counted[1]) if counted else None
    return meaning("invalid-ordinal", index=max(indices, default=None), count=count)


MESSAGES = (
    *read_by(_no_torch, "No module named torch"),
    *plain("torch-not-found", "requires the PyTorch library but it was not found"),
    *plain(
        "not-compiled-with-cuda",
        "Torch not compiled with CUDA",
        "PyTorch is not linked with support for cuda",
        "without ATen_cuda library",
        "PyTorch was compiled without CUDA support",
        "type torch.cuda.FloatTensor not available",
        "aten::empty_strided with arguments from the CUDA backend",
        "aten::empty.memory_format with arguments from the CUDA backend",
    ),
    *read_by(_no_cuda_function, "torch._C has no attribute _cuda_"),
    *plain("no-driver", "Found no NVIDIA driver", by="torch"),
    *plain("no-driver", "communicate with the NVIDIA driver", "nvml error: driver not loaded", by="nvidia-smi"),
    *plain(
        "no-driver",
        "NVML Shared Library Not Found",
        "NVIDIA-SMI couldn't find libnvidia-ml",
        "Could not find module nvcuda.dll",
        by="library",
    ),
    *plain("no-driver", "Unable to load the kernel module nvidia", "Module nvidia not found", by="library"),
    *plain("no-driver", "NVIDIA driver is not loaded", "NVIDIA kernel module missing", by="nvidia-smi"),
    *read_by(_library_absent, "libcuda.so"),
    *read_by(_no_smi, "nvidia-smi"),
    *plain("no-driver", "command not found: nvidia-smi", by="shell"),
    *read_by(_too_old, "NVIDIA driver on your system is too old"),
    *plain(
        "driver-too-old",
        "driver version is insufficient for CUDA runtime",
        "cudaErrorInsufficientDriver",
        "PTX was compiled with an unsupported toolchain",
        "API call is not supported in the installed CUDA driver",
    ),
    *read_by(_container_needs, "unsatisfied condition: cuda>="),
    *read_by(_image_needs, "container was built for NVIDIA Driver Release"),
    *read_by(_device_count_failed, "Unexpected error from cudaGetDeviceCount"),
    *plain("driver-mismatch", "Driver/library version mismatch", "NVRM: API mismatch", "RM has detected an NVML/RM"),
    *plain("driver-mismatch", "unsupported display driver / cuda driver combination", code=803),
    *plain("driver-mismatch", "forward compatibility was attempted", code=804),
    *plain("driver-mismatch", "does not match DSO version", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", code=803),
    *plain("cuda-init-failed", "CUDA unknown error", code=999),
    *read_by(_unknown_error, ": unknown error"),
    *plain("cuda-init-failed", "CUDA driver is a stub library", code=34),
    *plain("cuda-init-failed", "is/are busy or unavailable", "CUDA-capable devices are busy or unavailable", code=46),
    *plain("cuda-init-failed", "RmInitAdapter failed"),
    *plain("cuda-init-failed", "system not yet initialized", code=802),
    *plain("cuda-init-failed", "OS call failed or operation not supported on this OS", code=304),
    *plain(
        "cuda-init-failed",
        "fallen off the bus",
        "GPU is lost",
        "Unable to determine the device handle for GPU",
        lost=True,
    ),
    *read_by(_initialisation_error, "CUDA driver initialization failed", "CUDA error: initialization error"),
    *read_by(_initialisation_error, "(3) : initialization error"),
    *read_by(_old_start_error, "THCGeneral.c"),
    *plain("no-devices", "No CUDA GPUs are available", "no CUDA-capable device is detected", by="torch", built=True),
    *plain(
        "no-devices",
        "on a CUDA device but torch.cuda.is_available() is False",
        "but CUDA is not available. Disabling",
        "GradScaler is enabled, but CUDA is not available",
        "only supported with GPUs, no GPUs found",
        "set as true but no accelerator is found",
        by="torch",
    ),
    *plain(
        "no-devices",
        "GPUs requested but none are available",
        "No CUDA runtime is found, using CUDA_HOME",
        "No supported gpu backend found",
        "CUDAAccelerator can not run on your system",
        "GPUAccelerator can not run on your system",
        "Torch is not able to use GPU",
        "CUDA unavailable, invalid device",
        "torch.cuda.is_available() should be True but is False",
        "fp16 mixed precision requires a GPU",
        "can only be used on CUDA devices",
        "No GPU found. A GPU is needed",
        by="framework",
    ),
    *read_by(_framework_sees_none, "But your machine only has:", "Invalid CUDA device"),
    *read_by(_yolov5_device, "Invalid CUDA --device"),
    *plain("no-devices", "No devices were found", by="nvidia-smi"),
    *plain(
        "container-runtime",
        "could not select device driver",
        "unknown or invalid runtime name: nvidia",
        "Unknown runtime specified nvidia",
        "unresolvable CDI devices nvidia.com",
        "failed to discover GPU vendor from CDI",
        "nvidia-container-runtime-hook: executable file not found",
        reason="no-toolkit",
    ),
    *read_by(_hook, "nvidia-container-cli:"),
    *plain("container-runtime", "The NVIDIA Driver was not detected", reason="not-passed"),
    *read_by(_nvml_failed, "Failed to initialize NVML:"),
)
