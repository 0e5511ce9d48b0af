# PPO learns to drive any circuit, on generated ones alone.
extend: racing
env:
  kwargs: {track: random}
eval:
  every: 100
stop:
  steps: 20_000_000
