# PPO lands LunarLander-v3. It needs the box2d extra.
extend: ppo
env:
  id: LunarLander-v3
  count: 16
policy:
  gamma: 0.999
  gae_lambda: 0.98
  lr: {start: 5e-4, end: 0}
  target_kl: null
eval:
  every: 25
stop:
  steps: 1_000_000
