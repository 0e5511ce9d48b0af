# PPO runs in HalfCheetah-v5. It needs the mujoco extra.
extend: hopper
env:
  id: HalfCheetah-v5
policy:
  gamma: 0.98
  initial_std: 0.4
