# PPO swings up Acrobot-v1.
extend: ppo
env:
  id: Acrobot-v1
policy:
  lr: {start: 3e-4, end: 0}
  target_kl: null
  entropy_coef: 0
eval:
  every: 25
stop:
  steps: 500_000
