# PPO learns one circuit: a built-in one, or env.kwargs.track=FILE.
extend: ppo
env:
  id: tiltyard/Racing-v0
  count: 256
policy:
  lr: {start: 1e-3, end: 0}
  epochs: 4
  minibatch: 1024
  entropy_coef: 0
  target_kl: null
  initial_std: 0.5
  hidden: [96, 96]
collect:
  actors: 1
  steps: 64
  max_lag: 1
eval:
  every: 50
  episodes: 64
checkpoint:
  every: 200
stop:
  steps: 10_000_000
