# SAC hops in Hopper-v5. It needs the mujoco extra.
extend: halfcheetah-sac
env:
  id: Hopper-v5
