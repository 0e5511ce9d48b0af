"""The scores of runs, and their statistics over seeds, for `tiltyard compare` and for sweeps."""
