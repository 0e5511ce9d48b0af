# SAC runs in HalfCheetah-v5, at the settings of its paper. It needs the mujoco extra.
extend: sac
env:
  id: HalfCheetah-v5
policy:
  warmup_steps: 5000
eval:
  every: 500
  episodes: 5
stop:
  steps: 1_000_000
