# SAC runs in HalfCheetah-v5, at Stable-Baselines3's settings. It needs the mujoco extra.
extend: sac
env:
  id: HalfCheetah-v5
policy:
  normalise_observations: false
  warmup_steps: 100
eval:
  every: 500
  episodes: 5
stop:
  steps: 1_000_000
