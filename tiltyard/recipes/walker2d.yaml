# PPO walks in Walker2d-v5. It needs the mujoco extra.
extend: hopper
env:
  id: Walker2d-v5
