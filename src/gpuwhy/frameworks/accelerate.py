"""Hugging Face Accelerate. Its launcher's config is judged by the Launch rules."""

from __future__ import annotations

from gpuwhy.facts.job import Job, Model
from gpuwhy.frameworks.framework import CallHook, Framework, WhyCpu, short_type
from gpuwhy.report import Edit


class Accelerate(Framework):
    name = "Accelerate"
    packages = ("accelerate",)
    watches = (
        CallHook(
            "accelerator",
            "accelerate.accelerator",
            "Accelerator.__init__",
            ("cpu", "device_placement"),
            ("native_amp",),
        ),
        CallHook("accelerator.prepare_model", "accelerate.accelerator", "Accelerator.prepare_model"),
        CallHook("dispatch", "accelerate.big_modeling", "dispatch_model"),
    )
    marked_by = "accelerator"
    one_gpu = "torch.cuda.set_device({n}), before the first Accelerator() is made"
    accumulation = "Accelerator(..., gradient_accumulation_steps={count}), with accelerator.accumulate(model)"
    scaled_backward = "accelerator.backward(loss)"
    loading = ("accelerate.data_loader",)
    launching = ("accelerate.optimizer", "accelerate.accelerator:backward", "accelerate.accelerator:clip_grad")

    def why_cpu(self, job: Job, model: Model) -> WhyCpu | None:
        made = job.note("accelerator")
        if not made or made.by:
            return None
        if made.values.get("cpu"):
            edit = Edit(made.location, "Accelerator(..., cpu=False)")
            return WhyCpu("The CPU was asked for by name, with cpu=True.", made.location, edit)
        if made.values.get("device_placement") is False:
            reason = "With device_placement=False, Accelerate moves neither the model nor the batches."
            edit = Edit(made.location, "Accelerator(..., device_placement=True)")
            return WhyCpu(reason, made.location, edit, "Let it move them.")
        if not job.note("accelerator.prepare_model"):
            reason = "The model never went through accelerator.prepare, which is what moves it."
            edit = Edit(None, "model, optimizer, loader = accelerator.prepare(model, optimizer, loader)")
            return WhyCpu(reason, model.called_at, edit, "Prepare the model before the loop, and use what comes back.")
        return None

    def precision_caveat(self, job: Job, dtype: str) -> str | None:
        return "Clip gradients only through the accelerator, which unscales them." if dtype == "float16" else None

    def precision_advice(self, dtype: str) -> str:
        return f'Accelerator(..., mixed_precision="{short_type(dtype)}")'
