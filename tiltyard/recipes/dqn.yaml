# DQN for any environment with discrete actions: give env.id.
env:
  count: 8
policy:
  name: dqn
  epsilon: {start: 1.0, end: 0.05, steps: 20_000}
  normalise_observations: true  # since the scales of a new environment are unknown
collect:
  actors: 1  # learning takes most of DQN's time
  steps: 32
eval:
  every: 20
checkpoint:
  every: 200
stop:
  steps: 200_000
