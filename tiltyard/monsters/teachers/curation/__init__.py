"""From trajectories to a data set."""
