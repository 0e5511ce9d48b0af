"""Experiment trackers: W&B and MLflow, and the threads that send a run to them."""
