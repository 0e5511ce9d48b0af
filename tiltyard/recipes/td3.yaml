# TD3 for any environment with continuous actions: give env.id.
env:
  count: 1
policy:
  name: td3
  lr: 1e-3
  normalise_observations: true  # since the scales of a new environment are unknown
collect:
  actors: 1  # learning takes most of TD3's time
  steps: 50
eval:
  every: 100
  episodes: 10
checkpoint:
  every: 1000
stop:
  steps: 100_000
