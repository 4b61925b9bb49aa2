"""Remedies for synchronizations, and for copies between the host and the GPU."""

from __future__ import annotations

from gpuwhy import frameworks
from gpuwhy.advice.remedy import Remedy, Setting
from gpuwhy.advice.speed.workers import settings_of
from gpuwhy.facts.job import MANY_COPIES, Call, Job, Loader

LOOPED = 3.5  # calls from one line in one step

_SEND_LESS = "Send less: move what never changes to the GPU once, and send images as uint8."


def for_sync(job: Job, call: Call | None) -> Remedy:
    framework = frameworks.named(job.framework)
    edit = framework.nan_filter(job, call) if call else None
    if edit:
        setting = Setting("logging_nan_inf_filter", False, job.origins.get("logging_nan_inf_filter"), edit)
        return Remedy("Stop Trainer from testing every loss for NaN, which it does only for the log.", (setting,))
    if call and call.inside and "grad_scaler" in call.inside:
        return Remedy(
            "GradScaler synchronizes on every step. Adam or AdamW with fused=True avoids that.",
            cautions=(framework.fused_caveat,),
            alternatives=("That needs torch 2.0, and gains little while another line of the step also synchronizes.",),
        )
    return Remedy(_instead_of(call, job))


def _instead_of(call: Call | None, job: Job) -> str:
    if call and call.name == "synchronize" and any(one.kind == "download" and not one.blocking for one in job.calls):
        return "Keep the synchronize(), which guards a non-blocking copy to the host, but make that copy less often."
    if call and call.name == "synchronize":
        return "Remove the synchronize(), unless it waits for another stream."
    if call and call.kind == "upload":
        return "Let the copy queue up too: .to(device, non_blocking=True), from a loader with pin_memory=True."
    if call and call.inside:
        return "A library makes this read itself. It costs less with a larger batch."
    if call and (call.count is None or call.name == "nonzero"):
        return "Replace x[mask], nonzero or unique with an operation of a fixed size, such as torch.where(mask, x, 0)."
    if call and call.count and call.count >= LOOPED:
        return "Work on the whole tensor, and read the result once: `(predicted == labels).sum().item()`."
    if call and call.name == "__bool__":
        return "Make this test less often, such as every 50 steps."
    if job.trains:
        return "Keep the value on the GPU (`total += loss.detach()`), and read it every 50 steps or so."
    return "Collect the results on the GPU and bring them back once, or use a larger batch."


def unpinned_loader(job: Job) -> Loader | None:
    """One whose batches are uploaded from pageable memory."""
    uploads = any(call.kind == "upload" and not call.pinned for call in job.calls)
    return next((one for one in job.loaders if uploads and one.batches and not one.pinned and not one.on_gpu), None)


def for_copies(job: Job, call: Call | None) -> Remedy:
    if call and call.kind == "download":
        return Remedy("Reduce the result on the GPU first (a sum, an argmax, a slice), or bring it back less often.")
    if call and call.in_loader:
        return Remedy("Keep the dataset on the CPU, and move each whole batch in the loop.")
    if call and call.count and call.count >= MANY_COPIES:
        return Remedy("Stack the pieces on the CPU, and send them in one copy.", alternatives=(_SEND_LESS,))
    if not call or call.pinned:
        return Remedy(_SEND_LESS)
    loader = unpinned_loader(job)
    settings = settings_of(job, loader, {"pin_memory": True}) if loader else ()
    if not settings:
        return Remedy(_SEND_LESS, alternatives=("Send the rest from one buffer, made once with .pin_memory().",))
    return Remedy(
        "Pin the loader's memory.",
        settings,
        alternatives=("With .to(device, non_blocking=True) the host then need not wait for the copy.", _SEND_LESS),
        tune_options=(),
    )
