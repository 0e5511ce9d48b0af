# PPO swings up Pendulum-v1, with continuous actions.
extend: ppo
env:
  id: Pendulum-v1
  count: 16
policy:
  gamma: 0.95
  lr: {start: 1e-3, end: 1e-4, steps: 200_000}
  entropy_coef: 0
  target_kl: null
eval:
  episodes: 48
stop:
  steps: 200_000
