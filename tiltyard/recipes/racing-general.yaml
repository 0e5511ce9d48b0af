# PPO learns to drive any circuit, on generated ones alone.
extend: racing
env:
  kwargs: {track: random}
policy:
  lr: {start: 1e-3, end: 0, steps: 20_000_000}
eval:
  every: 100
stop:
  steps: 20_000_000
