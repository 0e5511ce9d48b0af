import os

import pytest


@pytest.fixture(autouse=True)
def _only_local_trackers(tmp_path, monkeypatch):
    """Keep W&B offline and MLflow on a folder, whatever the developer's own settings are."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("WANDB_", "MLFLOW_"))}
    variables |= {f"WANDB_{name}": str(tmp_path) for name in ("DIR", "CONFIG_DIR", "DATA_DIR")}
    variables |= {"WANDB_CACHE_DIR": str(tmp_path), "WANDB_MODE": "offline"}
    variables |= {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables |= {"MLFLOW_TRACKING_URI": (tmp_path / "store").as_uri()}
    variables |= {"MLFLOW_ALLOW_FILE_STORE": "true"}  # A database takes seconds to set up.
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tiltyard.runs.trackers.sender.SEND_SECONDS", 0.05)
    yield
    os.environ.clear()  # The libraries set variables of their own.
    os.environ.update(before)
