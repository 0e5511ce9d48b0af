"""Experiment trackers: W&B and MLflow, and the threads that send a run to them."""

# Each name is also that of a library, and of the extra that installs it.
TRACKERS = {
    "wandb": "tiltyard.runs.trackers.wandb:WandbTracker",
    "mlflow": "tiltyard.runs.trackers.mlflow:MlflowTracker",
}
