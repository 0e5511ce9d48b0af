# What `tiltyard retrain` runs: PPO from a version's weights, on its old and its drifted scenarios.
extend: game
policy:
  lr: {start: 6e-4, end: 0}
curriculum:
  enabled: false
eval:
  episodes: 256
stop:
  steps: 3_000_000
