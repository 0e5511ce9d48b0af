# SAC runs in HalfCheetah-v5. It needs the mujoco extra.
extend: sac
env:
  id: HalfCheetah-v5
policy:
  normalise_observations: false
  warmup_steps: 5000
eval:
  every: 500
  episodes: 5
stop:
  steps: 1_000_000
