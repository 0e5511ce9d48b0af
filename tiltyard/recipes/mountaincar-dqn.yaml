# DQN climbs out of MountainCar-v0.
extend: dqn
env:
  id: MountainCar-v0
  count: 4
policy:
  lr: {start: 1e-3, end: 0}
  epsilon: {start: 1.0, end: 0.02, steps: 24_000}
  replay_ratio: 0.5
  minibatch: 128
eval:
  every: 50
  episodes: 20
stop:
  steps: 120_000
