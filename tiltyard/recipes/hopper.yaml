# PPO hops in Hopper-v5. It needs the mujoco extra.
extend: ppo
env:
  id: Hopper-v5
policy:
  lr: {start: 3e-4, end: 0}
  target_kl: null
  entropy_coef: 0
  initial_std: 0.6
eval:
  every: 50
  episodes: 8
stop:
  steps: 1_000_000
