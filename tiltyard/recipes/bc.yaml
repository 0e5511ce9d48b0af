# Behaviour cloning: give demonstrations, and env.id if they do not name their environment.
env:
  count: 16
policy:
  name: bc
  lr: {start: 1e-3, end: 0}
  normalise_observations: true  # since the scales of a new environment are unknown
collect:
  steps: 512
eval:
  episodes: 16
stop:
  steps: 500_000
