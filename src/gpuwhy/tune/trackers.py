"""Switches trackers and uploads off in a trial. The barrier would refuse them, and the job would fail or wait."""

from __future__ import annotations

from pathlib import Path

from gpuwhy.frameworks.injection import TRAINING_ARGUMENTS
from gpuwhy.tune.overrides import Override, Plan, through

_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "COMET_MODE": "DISABLED",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
}
_HUB_WRITES = ("create_repo", "create_branch", "create_tag", "create_commit", "preupload_lfs_files")
_HUB_WRITES_TOO = ("upload_file", "upload_folder", "upload_large_folder", "delete_file", "delete_folder", "delete_repo")


def plan(record: Path) -> Plan:
    local = (record / "mlruns").as_uri()
    uploads = [f"{owner}{name}" for name in (*_HUB_WRITES, *_HUB_WRITES_TOO) for owner in ("HfApi.", "")]
    overrides = (
        Override("tracker", "argument", "wandb", "init", "disabled", "mode"),
        Override("tracker", "skip", "wandb", "login"),
        Override("tracker", "skip", "mlflow", "set_tracking_uri"),
        Override("tracker", "argument", "mlflow.tracking.client", "MlflowClient.__init__", local, "tracking_uri"),
        through(TRAINING_ARGUMENTS, "push_to_hub", False),
        *(Override("upload", "skip", "huggingface_hub.hf_api", name, "gpuwhy/not-uploaded") for name in uploads),
    )
    return Plan(overrides, {**_TRACKERS_OFF, "MLFLOW_TRACKING_URI": local, "MLFLOW_ALLOW_FILE_STORE": "true"})
