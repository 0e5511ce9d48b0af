# PPO swings up Pendulum-v1, with continuous actions.
extend: ppo
env:
  id: Pendulum-v1
  count: 16
policy:
  gamma: 0.98
  lr: {start: 1e-3, end: 1e-4}
  target_kl: 0.02
eval:
  every: 4
  episodes: 48
stop:
  steps: 400_000
