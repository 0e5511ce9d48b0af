# SAC swings up Pendulum-v1.
env:
  id: Pendulum-v1
  count: 8
policy:
  name: sac:SAC
  lr: 3e-3
  gamma: 0.98
  tau: 0.02
  width: 64
  minibatch: 128
  replay_ratio: 0.5
collect:
  actors: 1
  steps: 25
eval:
  every: 4
  episodes: 48
stop:
  return: -180
  steps: 40_000
