"""PyTorch Lightning, under both of its names."""

from __future__ import annotations

from gpuwhy.facts.job import Job, Model
from gpuwhy.frameworks.framework import CallHook, Framework, WhyCpu, positive, version_of
from gpuwhy.report import Edit

_NAMES = ("lightning.pytorch", "pytorch_lightning")
_PLAN = ("max_epochs", "max_steps", "num_training_batches", "accumulate_grad_batches", "current_epoch")
_AUTOMATIC = "lightning_module.automatic_optimization"


class Lightning(Framework):
    name = "Lightning"
    packages = ("lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities", "torchmetrics")
    watches = tuple(
        CallHook(
            "lightning",
            f"{name}.trainer.trainer",
            "Trainer.__init__",
            ("accelerator", "detect_anomaly"),
            (*_PLAN, _AUTOMATIC, "gradient_clip_val"),
        )
        for name in _NAMES
    )
    drives = tuple(f"{name}.trainer" for name in _NAMES)
    loading = tuple(f"{name}.{part}" for name in _NAMES for part in ("loops.fetchers", "utilities.combined_loader"))
    saves = tuple(f"{name}.trainer.trainer:save_checkpoint" for name in _NAMES)
    accumulation = "Trainer(..., accumulate_grad_batches={count})"
    saving = "Have Lightning save less often: `Trainer(callbacks=[ModelCheckpoint(every_n_epochs=5)])`."
    saving_more = ("Each further checkpoint, such as save_last, is one more write.",)
    cudnn_benchmark = "Trainer(..., benchmark=True)"
    scaled_backward = "self.manual_backward(loss)"
    fused_caveat = "Lightning refuses it together with gradient_clip_val."
    one_gpu = 'Trainer(..., accelerator="gpu", devices=[{n}])'

    def accumulated(self, job: Job) -> int:
        trainer = job.note("lightning")
        return (trainer and positive(trainer.values.get("accumulate_grad_batches"))) or 1

    def can_accumulate(self, job: Job) -> bool:
        """Lightning refuses to for a module that steps its optimizers itself."""
        trainer = job.note("lightning")
        return not trainer or trainer.values.get(_AUTOMATIC) is not False

    def set_accumulation(self, job: Job, count: int) -> Edit | None:
        trainer = job.note("lightning")
        return Edit(trainer.location, self.accumulation.format(count=count)) if trainer else None

    def why_cpu(self, job: Job, model: Model) -> WhyCpu | None:
        trainer = job.note("lightning")
        if not trainer or job.framework != self.name:
            return None
        edit = Edit(trainer.location, 'Trainer(..., accelerator="gpu", devices=1)')
        if trainer.values.get("accelerator") == "cpu":
            return WhyCpu('The CPU was asked for by name, with accelerator="cpu".', trainer.location, edit)
        if () < version_of(trainer) < (2, 0):
            return WhyCpu("Before version 2, Lightning's Trainer stays on the CPU unless told.", trainer.location, edit)
        return WhyCpu("Lightning's Trainer decides the device, and moves the model there.", trainer.location, edit)

    def anomaly_switch(self, job: Job) -> Edit | None:
        trainer = job.note("lightning")
        if trainer and trainer.values.get("detect_anomaly"):
            return Edit(trainer.location, "Trainer(..., detect_anomaly=False)")
        return None

    def planned_steps(self, job: Job) -> int | None:
        notes = [note.values for note in job.notes if note.name == "lightning"]
        values = next((values for values in notes if positive(values.get("num_training_batches"))), None)
        if not values:
            return None
        by_epochs = positive(
            (values.get("max_epochs", 0) - values.get("current_epoch", 0)) * values["num_training_batches"]
        )
        by_updates = positive(values.get("max_steps", 0) * values.get("accumulate_grad_batches", 1))
        return min(filter(None, (by_epochs, by_updates)), default=None)

    def precision_caveat(self, job: Job, dtype: str) -> str | None:
        clips = any(note.values.get("gradient_clip_val") for note in job.notes if note.name == "lightning")
        return (
            "If the optimizer has fused=True, first take that out: Lightning would refuse to clip." if clips else None
        )

    def precision_advice(self, dtype: str) -> str:
        return f'Trainer(..., precision="{"bf16" if dtype == "bfloat16" else "16"}-mixed")'
