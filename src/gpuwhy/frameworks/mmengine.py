"""OpenMMLab's mmengine, where the user's lines are mostly entries of a config."""

from __future__ import annotations

from typing import Mapping

from gpuwhy.facts.job import Job, Loader
from gpuwhy.frameworks.framework import CallHook, Framework, keywords, positive
from gpuwhy.location import Location
from gpuwhy.report import Edit


class Mmengine(Framework):
    name = "mmengine"
    packages = ("mmengine", "mmcv", "mmdet", "mmseg", "mmpretrain", "mmpose", "mmaction", "mmocr", "mmagic")
    watches = (
        CallHook("runner", "mmengine.runner.runner", "Runner.__init__", read=("cfg.filename",)),
        CallHook("runner.epochs", "mmengine.runner.loops", "EpochBasedTrainLoop.run", read=("_max_iters", "_iter")),
        CallHook("runner.iterations", "mmengine.runner.loops", "IterBasedTrainLoop.run", read=("_max_iters", "_iter")),
    )
    drives = ("mmengine.runner",)
    builds_loaders = ("mmengine.runner.runner:build_dataloader",)
    loading = ("mmengine.dataset", "mmengine.model.base_model.data_preprocessor", "mmengine.runner.loops:__next__")
    saves = ("mmengine.runner.runner:save_checkpoint",)
    launching = ("mmengine.optim",)
    accumulation = "optim_wrapper = dict(..., accumulative_counts={count})"
    cudnn_benchmark = "env_cfg = dict(cudnn_benchmark=True)"
    saving = "Raise the interval of the CheckpointHook in default_hooks, and keep work_dir on a local disk."
    one_gpu = "torch.cuda.set_device({n}), before the Runner is made"

    def batch_option(self, job: Job) -> str:
        return "train_dataloader.batch_size"

    def set_batch(self, job: Job, loader: Loader | None, size: int, evaluates: bool) -> Edit | None:
        """Before the first backward pass, neither the job nor its loader is known to train."""
        key = "val_dataloader" if evaluates else "train_dataloader" if _starts_training(job) else "test_dataloader"
        return Edit(job.config.get(key), f"{key} = dict(..., batch_size={size})")

    def set_8_bit_adam(self, job: Job, decoupled: bool) -> Edit | None:
        optimizer = f'dict(type="Adam{"W" * decoupled}8bit", ...)'
        return Edit(job.config.get("optim_wrapper"), f"optim_wrapper = dict(..., optimizer={optimizer})")

    def compiling(self, job: Job) -> str | None:
        return "compile = True in the config"

    def loader_place(self, job: Job, loader: Loader) -> Location | None:
        runner = job.note("runner")
        if not runner:
            return loader.made_at
        config = runner.values.get("cfg.filename")
        return job.config.get(_key(job, loader)) or (Location(config) if config else runner.location)

    def set_loader(self, job: Job, loader: Loader, options: Mapping[str, object]) -> Edit | None:
        return Edit(self.loader_place(job, loader), f"{_key(job, loader)} = dict(..., {keywords(options)})")

    def planned_steps(self, job: Job) -> int | None:
        loop = next((note.values for note in job.notes if "_max_iters" in note.values), None)
        return positive(loop["_max_iters"] - loop.get("_iter", 0)) if loop else None

    def precision_advice(self, dtype: str) -> str:
        return f'optim_wrapper = dict(type="AmpOptimWrapper", dtype="{dtype}", ...)'


def _starts_training(job: Job) -> bool:
    return job.trains or bool(job.note("runner.epochs") or job.note("runner.iterations"))


def _key(job: Job, loader: Loader) -> str:
    return "train_dataloader" if loader.trains else "val_dataloader" if job.trains else "test_dataloader"
