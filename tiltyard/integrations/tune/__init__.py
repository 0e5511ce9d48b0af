"""Sweeps, and runs as trials of Ray Tune."""
